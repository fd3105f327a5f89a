"""EAMxx, also called SCREAM."""

from remapgpu.discover.models.table import Axis, Conventions, Role

# A file with two grids adds a grid's name to its variables, as in hyampg2.
_ON_ANY_GRID = r"(_?(pg\d|gll|d|dyn))?"

CONVENTIONS = Conventions(
    model="EAMxx",
    names={
        Role.PRESSURE: ("p_(mid|int|levs)" + _ON_ANY_GRID,),
        Role.ALTITUDE: ("z_(mid|int)" + _ON_ANY_GRID,),
        Role.HEIGHT_ABOVE_SURFACE: ("height_(mid|int)" + _ON_ANY_GRID,),
        Role.HYBRID_COEFFICIENT: ("hy[ab][mi]" + _ON_ANY_GRID,),
        Role.LEVEL_LABEL: ("i?lev" + _ON_ANY_GRID,),
        Role.REFERENCE_PRESSURE: ("p0" + _ON_ANY_GRID,),
        Role.SURFACE_PRESSURE: (r"ps(pg\d|gll|_pg\d)",),
        Role.SURFACE_HEIGHT: ("phis" + _ON_ANY_GRID,),
        Role.GEOPOTENTIAL_ON_LEVELS: ("(phi|geopotential)_(mid|int)",),
        Role.TEMPERATURE: ("t_mid" + _ON_ANY_GRID,),
        Role.AREA_WEIGHT: (r"area(pg\d|np\d|gll)",),
        Role.STACKED_VECTOR: ("(.*_)?(horiz_winds|surf_mom_flux|wind_stress_tms)(_(at_.*|prev|tend))?",),
    },
    axes={Axis.COMPONENT: (r"dim\d*", "cmp", "comp(onents?)?"), Axis.AUXILIARY: (r"dim\d",)},
    vectors=("<Zonal|Meridional>.*", ".*_<U|V>"),
    suffixes=("_at_.*", "_mid"),
)
