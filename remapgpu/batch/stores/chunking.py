"""Choose the chunks of a store's arrays.

A chunk holds one time and whole maps, of as many levels as fit in 4 MiB. So a map is one read, and a training sample,
which is every level at one time, is a few reads with nothing to throw away. The choice doesn't depend on the number
of times, so a store can grow without a change to the chunks that it has.
"""

import math
from collections.abc import Mapping

from remapgpu.batch.stores.contents import Outline
from remapgpu.errors import RemapError
from remapgpu.formats.netcdf.model import Stored
from remapgpu.runtime import memory
from remapgpu.runtime.slabs import slab_shape

_USUAL_BYTES = 4 << 20
# Below this a chunk costs more to open than to read, so times are put together.
_SMALLEST_BYTES, _GATHERED_BYTES = 32 << 10, 256 << 10
# The last chunk is padded to its full length, which takes room on the disk unless it is compressed.
_GATHERED_BYTES_UNCOMPRESSED = 4 << 10
# Blosc takes less than 2 GiB at once.
_MOST_BYTES = 1 << 30


def check_axes(wanted: Mapping[str, int], outline: Outline) -> None:
    axes = dict.fromkeys(dim for path in sorted(outline.fields) for dim in outline.variables[path].dims)
    if unknown := [dim for dim in wanted if dim not in axes]:
        raise RemapError(f"No field has an axis {unknown[0]!r} to chunk. Their axes are {', '.join(axes)}.")


def chunk_shape(
    variable: Stored, time_axis: int | None, outline: Outline, wanted: Mapping[str, int], is_compressed: bool = True
) -> tuple[int, ...]:
    """`wanted` has the lengths that the user chose, with -1 for a whole axis. The others make the best of them."""
    sizes, itemsize = [max(size, 1) for size in variable.shape], variable.dtype.itemsize
    lengths = {}
    for axis, dim in enumerate(variable.dims):
        if wanted.get(dim) == -1:
            lengths[axis] = sizes[axis]
        elif dim in wanted:
            lengths[axis] = wanted[dim] if axis == time_axis else min(wanted[dim], sizes[axis])
    free = [axis for axis in range(len(sizes)) if axis not in lengths and axis != time_axis]
    on_map = [axis for axis in free if variable.dims[axis] in outline.map_axes]
    for axes in (on_map, [axis for axis in free if axis not in on_map]):
        room = max(_USUAL_BYTES // itemsize // math.prod(lengths.values()), 1)
        if len(axes) == 1 and variable.dims[axes[0]] in outline.healpix_axes and sizes[axes[0]] > room:
            # In nested order, a power of four is one pixel of a coarser level.
            lengths[axes[0]] = 4 ** ((room.bit_length() - 1) // 2)
        else:
            lengths |= zip(axes, slab_shape([sizes[axis] for axis in axes], room), strict=True)
    nbytes = itemsize * math.prod(lengths.values())
    if time_axis is not None and time_axis not in lengths:
        gathered = _GATHERED_BYTES if is_compressed else _GATHERED_BYTES_UNCOMPRESSED
        lengths[time_axis] = 1 if nbytes >= _SMALLEST_BYTES else max(gathered // nbytes, 1)
    if nbytes > _MOST_BYTES:
        raise RemapError(f"A chunk would take {nbytes / 2**30:.1f} GiB, and the limit is 1. Choose smaller chunks.")
    if nbytes > _USUAL_BYTES:
        memory.require(3 * nbytes, "A chunk, while it is put together,", "Choose smaller chunks.")
    return tuple(int(lengths[axis]) for axis in range(len(sizes)))
