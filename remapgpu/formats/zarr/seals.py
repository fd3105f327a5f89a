"""Notice the loss of chunks. Zarr reads one that is absent as fill values or zeros, without a word.

Other writers leave out chunks on purpose, and we never do. So each array of ours has a seal: a hidden file beside its
chunks that holds their total size. An attribute wouldn't do, since xarray passes attributes on to its own copies.
"""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

NAME = ".remapgpu-bytes"


def is_sealed(array: Path) -> bool:
    return (array / NAME).is_file()


def seal(array: Path) -> None:
    (array / NAME).write_bytes(_total(array))


def is_as_sealed(array: Path) -> bool:
    return is_sealed(array) and (array / NAME).read_bytes() == _total(array)


def missing_chunk(array: Path, shape: Sequence[int], chunks: Sequence[int]) -> str | None:
    """The name of a chunk whose file is absent or empty, if there is one."""
    sizes = _sizes(array)
    numbers = (range(math.ceil(size / length)) for size, length in zip(shape, chunks, strict=True))
    keys = (".".join(map(str, place)) or "0" for place in itertools.product(*numbers))
    return next((key for key in keys if not sizes.get(key)), None)


def _sizes(array: Path) -> dict[str, int]:
    return {chunk.name: chunk.stat().st_size for chunk in array.glob("[0-9]*")}


def _total(array: Path) -> bytes:
    return b"%d\n" % sum(_sizes(array).values())
