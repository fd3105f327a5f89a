"""Made-up data for trying the package, laid out as the models write it.

Every field is a formula, so its exact value is known anywhere. `atmosphere`, `land`, `reanalysis`, `flight` and
`checkpoint` all describe the same weather over the Earth's continents, starting on 1 January 2010. `sample_dataset` is
a smoother planet on the nodes of spectral elements, for measuring the order of a method.
"""

from remapgpu.sample.clima import checkpoint
from remapgpu.sample.e3sm import atmosphere, land, run
from remapgpu.sample.observations import flight, reanalysis
from remapgpu.sample.smooth import sample_dataset

__all__ = ["atmosphere", "checkpoint", "flight", "land", "reanalysis", "run", "sample_dataset"]
