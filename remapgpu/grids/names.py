"""Names of cubed spheres, such as ne30pg2, ne30np4:equiangular and ne8gl3:equidistant:intrinsic."""

import re

from remapgpu.errors import GridError
from remapgpu.grids.meshes.cube import CubedSphere, ElementMap, Spacing, variants
from remapgpu.grids.quadrature import PREFIXES, Quadrature

# The models also spell a physics grid with its dynamics grid, as in ne30np4.pg2.
_NAME = re.compile(
    r"ne(?P<ne>\d{1,9})[._]?(?:np4[._]?(?=pg))?(?P<prefix>np|gl|pg)(?P<count>\d{1,9})"
    r"(?P<equidistant>:equidistant)?(?::(?P<map>bilinear|equiangular|intrinsic))?",
    re.IGNORECASE | re.ASCII,
)
# E3SM writes pg2, and CAM writes pg3.
_USUAL_MAPS = {"pg2": "bilinear", "pg3": "equiangular"}


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def shortest(name: str) -> str:
    """The name without an element map that goes without saying."""
    bare = name.partition(":")[0]
    return bare if name == f"{bare}:{_USUAL_MAPS.get(bare[-3:])}" else name


def meshes(name: str) -> tuple[list[CubedSphere], Quadrature]:
    """The meshes among which coordinates decide, with any that the name spells out first, and the nodes."""
    ne, quadrature, spacing, element_map = _parse(name)
    named = [] if element_map is None else [CubedSphere(ne, element_map, spacing)]
    return named + [mesh for mesh in variants(ne) if mesh not in named], quadrature


def one_grid(name: str) -> tuple[CubedSphere, Quadrature]:
    """What the name means where no coordinates can decide."""
    ne, quadrature, spacing, element_map = _parse(name)
    if element_map is None:
        raise GridError(
            f"Without coordinates, {name!r} must say how nodes are placed in an element: pass "
            f"'{name}:equiangular' (CAM, and E3SM with np4 physics) or "
            f"'{name}:bilinear' (E3SM with pg2 physics, ClimaCore, TempestRemap)."
        )
    return CubedSphere(ne, element_map, spacing), quadrature


def _parse(name: str) -> tuple[int, Quadrature, Spacing, ElementMap | None]:
    parts = _NAME.fullmatch(name.lower())
    if parts is None:
        raise GridError(
            f"{name!r:.80} isn't a grid's name. Names are like 'ne30pg2', 'ne30np4:equiangular', "
            "'ne30np4:bilinear' and 'ne8gl3:equidistant:intrinsic'."
        )
    kind = next(kind for kind, prefix in PREFIXES.items() if prefix == parts["prefix"])
    quadrature = Quadrature(kind, int(parts["count"]))
    word = parts["map"] or _USUAL_MAPS.get(quadrature.name)
    element_map: ElementMap | None = None if word is None else "bilinear" if word == "bilinear" else "equiangular"
    return int(parts["ne"]), quadrature, "equidistant" if parts["equidistant"] else "equiangular", element_map
