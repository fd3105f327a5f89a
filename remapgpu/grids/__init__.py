"""Where the source values stand, and where the results are wanted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from remapgpu.grids.grid import Grid
    from remapgpu.grids.meshes.cube import CubedSphere
    from remapgpu.grids.meshes.plane import Plane
    from remapgpu.grids.meshes.quadmesh import QuadMesh
    from remapgpu.grids.quadrature import Quadrature

__all__ = ["CubedSphere", "Grid", "Plane", "QuadMesh", "Quadrature"]
_MODULES = {
    "CubedSphere": "meshes.cube",
    "Grid": "grid",
    "Plane": "meshes.plane",
    "QuadMesh": "meshes.quadmesh",
    "Quadrature": "quadrature",
}


def __getattr__(name: str) -> Any:
    """Import on first use, because the meshes import Numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
