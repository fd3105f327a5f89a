"""MPAS, which is E3SM's ocean and sea ice, and an atmosphere of its own."""

from remapgpu.discover.models.table import Axis, Conventions, Role

CONVENTIONS = Conventions(
    model="MPAS",
    names={Role.CELL_AREA: ("areaCell",)},
    axes={Axis.COLUMN: ("nCells", "nEdges", "nVertices")},
    vectors=("(.*_)?(velocity|windStress|uReconstruct|surfaceVelocity)<Zonal|Meridional>",),
)
