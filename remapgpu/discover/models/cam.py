"""CAM with the spectral-element core. E3SM's atmosphere grew out of it, and shares most of these names."""

from remapgpu.discover.models.table import Axis, Conventions, Role

# Fields on the dynamics grid end in _d, _dyn or _gll, and those of a region in its box, as in T_10e_to_20e_5n_to_9n.
_ON_ANY_GRID = r"(_(d|dyn|gll|\d.*))?"

CONVENTIONS = Conventions(
    model="CAM-SE",
    names={
        Role.PRESSURE: ("p(mid|int)" + _ON_ANY_GRID,),
        Role.ALTITUDE: ("z3" + _ON_ANY_GRID,),
        Role.HYBRID_COEFFICIENT: ("hy[ab][mi]",),
        Role.HYBRID_BOUNDS: ("hy[ab][mi]_bnds",),
        Role.REFERENCE_PRESSURE: ("p0",),
        Role.SURFACE_PRESSURE: ("ps" + _ON_ANY_GRID,),
        Role.DRY_SURFACE_PRESSURE: ("psdry" + _ON_ANY_GRID,),
        Role.WATER_VAPOUR: ("q" + _ON_ANY_GRID,),
        Role.CONDENSATE: ("(cldliq|cldice|rainqm|snowqm|grauqm)" + _ON_ANY_GRID,),
        Role.SURFACE_HEIGHT: ("phis" + _ON_ANY_GRID,),
        Role.GEOPOTENTIAL: ("phi.*",),
        Role.TEMPERATURE: ("t" + _ON_ANY_GRID,),
    },
    axes={
        Axis.LEVEL: ("ilev(el)?s?", "[in]?lev(el)?s?p1?"),
        Axis.FACE: ("ilev.*", ".*p1?"),
        Axis.MODEL_COLUMN: ("ncol(_.*)?",),
        Axis.COLUMN: ("ncol.*",),
    },
    hybrid_pairs=(("hyam", "hybm"), ("hyai", "hybi")),
    vectors=("<U|V>(BOT|Q|T|GWD)", "<U|V>TGW(ORO|SPEC)", "TAU(GW|TMS|BLJ)?<X|Y>"),
    suffixes=("_d", "_dyn", "_gll", r"_\d+[ew].*"),
)
