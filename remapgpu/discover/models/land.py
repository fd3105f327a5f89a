"""The land models, ELM and CTSM: their history, surface data and domain files."""

from remapgpu.discover.models.table import Axis, Conventions, Members, Role

CONVENTIONS = Conventions(
    model="ELM and CTSM",
    names={
        Role.LATITUDE: ("latixy", "y[cv]"),
        Role.LONGITUDE: ("longxy", "x[cv]"),
        Role.OUTLINE: ("[xy]v",),
        # Vector history gives each plant type, soil column and land unit the position of its cell.
        Role.NOT_A_GRID_COORDINATE: ("(pfts|cols|land|grid|topo)1d_.*",),
        Role.LAND_FRACTION: ("landfrac",),
        Role.LAND_MASK: ("landmask", "pftmask"),
        Role.LAND_MODEL_MASK: ("pftmask",),
        Role.AREA_FRACTION: ("frac", "pct_.*"),
    },
    axes={
        Axis.MODEL_COLUMN: ("lndgrid",),
        Axis.COLUMN: ("lndgrid", "gridcell"),
        Axis.LAND_COLUMN: ("lndgrid", "gridcell"),
        Axis.OTHER_HORIZONTAL: ("pft", "column", "landunit", "topounit"),
        Axis.GRID_SIDE: ("n[ij]", "lsm(lat|lon)"),
        Axis.LAND_HISTORY: ("lndgrid",),
        Axis.LAND_LAYER: ("lev(grnd|soi|lak|dcmp)",),
    },
    members=(
        Members("pft", "pfts1d_"),
        Members("column", "cols1d_"),
        Members("landunit", "land1d_"),
        Members("gridcell", "grid1d_"),
    ),
)
