"""The pressure in columns whose hybrid coordinate counts dry air alone, as CAM-SE's does.

The dry pressure on an interface is a + b D, where D is the dry surface pressure. A layer's true thickness is its dry
thickness divided by 1 - w, where w is the share of its mass that is water. The true thicknesses, added up from the top,
must come to the surface pressure PS. That equation is linear in D, so D need not have been written.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import Array, is_on_device, module_of, moved_to
from remapgpu.engines.choice import Engine
from remapgpu.errors import RemapError
from remapgpu.runtime import cache
from remapgpu.weights.recipe import Recipe

# Air at 50 degrees Celsius holds less than a tenth.
_MOST_WATER = 0.5


@dataclass(frozen=True, eq=False)
class MoistPressure:
    """Gives the true pressure on some levels, in Pa."""

    axis: int
    a: np.ndarray
    """On the interfaces from the top down, in Pa."""
    b: np.ndarray
    layers: np.ndarray
    """Where each layer, from the top down, lies along the water's level axis."""
    places: np.ndarray
    """The wanted levels, as numbers of interfaces: 0.5 is the middle of the top layer."""
    surface_is_dry: bool

    @cached_property
    def token(self) -> str:
        return f"moist-{cache.token(self.axis, self.a, self.b, self.layers, self.places, self.surface_is_dry)}"

    def compute(self, inputs: Sequence[Array], engine: Engine, recipe: Recipe | None) -> Array:
        """`inputs` are the surface pressure, and then each kind of water as a share of the moist air's mass."""
        surface, *kinds = (moved_to(engine, each).swapaxes(0, self.axis) for each in inputs)
        xp = module_of(surface)
        surface = xp.where(surface[0] < ops.LEAST_FILL, surface[0], np.nan).astype("f8")
        shape = np.broadcast_shapes(surface.shape, *(each.shape[1:] for each in kinds))
        # The weight of the water above each interface is `fixed` + `varying` D.
        fixed, varying = xp.zeros((2, len(self.a), *shape))
        for n, (layer, da, db) in enumerate(zip(self.layers.tolist(), np.diff(self.a), np.diff(self.b), strict=True)):
            ratio = _per_dry_air([each[layer] for each in kinds])
            fixed[n + 1] = fixed[n] + da * ratio
            varying[n + 1] = varying[n] + db * ratio
        dry = surface if self.surface_is_dry else (surface - self.a[-1] - fixed[-1]) / (self.b[-1] + varying[-1])
        for n, (a, b) in enumerate(zip(self.a, self.b, strict=True)):
            fixed[n] += a + (b + varying[n]) * dry
        pressure = varying[: len(self.places)]
        for n, place in enumerate(self.places):
            pressure[n] = (fixed[int(np.floor(place))] + fixed[int(np.ceil(place))]) / 2
        return pressure.swapaxes(0, self.axis)


def _per_dry_air(kinds: Sequence[Array]) -> Array:
    """Water that is missing counts as none, which leaves a column with the plain hybrid formula at worst."""
    xp = module_of(kinds[0])
    water = sum((xp.where(abs(each) < ops.LEAST_FILL, each, 0) for each in kinds), xp.zeros((), "f8"))
    # This check is skipped for CuPy arrays, because reading the values would stall the GPU.
    if not is_on_device(water) and water.max(initial=0) > _MOST_WATER:
        raise RemapError(
            f"The pressure on CAM-SE's dry-mass levels is rebuilt from Q and the condensates, but they add up to "
            f"{water.max():.3g} kg/kg. Correct their units attributes, for instance to 'g/kg'."
        )
    return water / (1 - water)
