"""Arrays that are read or computed when they are indexed, and that pickle for Dask's workers.

Every block of values here is shaped (element, j, i, level), with length 1 along an axis that it lacks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import CachingFileManager

from remapgpu.formats.climacore.records import Record
from remapgpu.runtime import upstream
from remapgpu.runtime.upstream.locks import LIBRARY_LOCK

Blocks = Callable[[slice, slice], np.ndarray]
"""Gives the block at some elements and levels, or something that broadcasts to it."""

# A name lists the axes of Julia's array, so backwards those of the file's: Vertical, I, J, Field, Horizontal.
_LAYOUTS = ("VIJFH", "VIJHF", "IJFH", "IJHF", "VIFH", "VIHF", "IFH", "IHF", "VF", "DataF")
_LETTERS = {"elem": "H", "j": "J", "i": "I", "level_c": "V", "level_f": "V"}
_BLOCK_AXES = "HJIV"
# Keeps the temporaries of a conversion in the processor's cache.
_VALUES_A_BLOCK = 1 << 17


@dataclass(frozen=True)
class FieldArray:
    """A field's array in the file."""

    manager: CachingFileManager
    path: str
    axes: str

    @classmethod
    def checked(
        cls, manager: CachingFileManager, field: Record, sizes: dict[str, int], components: int
    ) -> "FieldArray":
        layout = field.choice("data_layout", _LAYOUTS)
        axes = layout.removeprefix("Data")[::-1]
        lengths = {_LETTERS[dim]: size for dim, size in sizes.items()} | {"F": components}
        expected = tuple(lengths.get(axis, 1) for axis in axes)
        if field.node.shape != expected or math.prod(expected) != math.prod(lengths.values()):
            raise field.error(
                f"has the shape {field.node.shape} in the layout {layout}, but its type has {components} components "
                f"and its grid has {sizes}. ClimaCore can mislabel fields of two grids in one file: write them apart."
            )
        return cls(manager, field.node.name, axes)

    def read(self, component: int, elements: slice, levels: slice) -> np.ndarray:
        key = {"H": elements, "F": component, "V": levels}
        with LIBRARY_LOCK, self.manager.acquire_context() as file:
            values = np.asarray(file[self.path][tuple(key.get(axis, slice(None)) for axis in self.axes)])
        return values[tuple(slice(None) if axis in self.axes else None for axis in _BLOCK_AXES)]


class _BlockArray:
    def __init__(self, blocks: Blocks, sizes: dict[str, int], dtype: np.dtype, active: np.ndarray | None) -> None:
        self.blocks, self.active = blocks, active
        self.axes = "".join(_LETTERS[dim] for dim in sizes)
        self.shape, self.dtype = tuple(sizes.values()), dtype

    def read(self, key: tuple[Any, ...]) -> np.ndarray:
        sizes, given = dict(zip(self.axes, self.shape, strict=True)), dict(zip(self.axes, key, strict=True))
        picks = [range(sizes.get(axis, 1))[given.get(axis, 0)] for axis in _BLOCK_AXES]
        elements, rows, columns, levels = (p if isinstance(p, range) else range(p, p + 1) for p in picks)
        out = np.empty((len(elements), len(rows), len(columns), len(levels)), self.dtype)
        nodes = sizes.get("J", 1), sizes.get("I", 1)
        step = max(_VALUES_A_BLOCK // max(math.prod(nodes) * len(levels), 1), 1)
        for start in range(0, len(elements) if out.size else 0, step):
            some = elements[start : start + step]
            block = np.broadcast_to(self._block(_slice(some), _slice(levels)), (len(some), *nodes, len(levels)))
            out[start : start + step] = block[:, _slice(rows), _slice(columns)]
        return out.reshape([len(pick) for pick in picks if isinstance(pick, range)])

    def _block(self, elements: slice, levels: slice) -> np.ndarray:
        values = self.blocks(elements, levels)
        return values if self.active is None else np.where(self.active[elements, ..., None], values, np.nan)


def _slice(indices: range) -> slice:
    return slice(indices.start, indices.stop, indices.step)


def lazy_variable(
    blocks: Blocks, sizes: dict[str, int], dtype: np.dtype, attrs: dict[str, Any], active: np.ndarray | None = None
) -> xr.Variable:
    """Floats are NaN in the columns that aren't `active`."""
    array = _BlockArray(blocks, sizes, dtype, active if dtype.kind == "f" else None)
    return xr.Variable(tuple(sizes), upstream.lazy_array(array.shape, dtype, array.read), attrs)
