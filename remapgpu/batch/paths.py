"""Which files are read and which are written."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from remapgpu.errors import RemapError
from remapgpu.formats import atomic
from remapgpu.formats.zarr import folders

PathLike = str | os.PathLike[str]

_NETCDF_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf")
_HDF5_SUFFIXES = (".hdf5", ".h5")


def find_inputs(arguments: Iterable[PathLike]) -> list[Path]:
    """Files, Zarr stores, the netCDF files directly inside folders, and the matches of patterns; each name once."""
    found: dict[Path, Path] = {}
    for argument in arguments:
        path = Path(argument).expanduser()
        if path.is_dir() and not folders.is_store(path):
            visible = (each for each in path.iterdir() if not each.name.startswith(".") and not each.is_dir())
            paths = sorted(each for each in visible if each.suffix.lower() in _NETCDF_SUFFIXES + _HDF5_SUFFIXES)
        elif os.path.lexists(path) or not re.search(r"[*?[]", str(path)):
            paths = [path]
        else:
            matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (it may be absolute)
            paths = sorted(each for each in matches if not each.is_dir() or folders.is_store(each))
        if not paths:
            raise RemapError(f"No netCDF file was found in {argument}. Check the name.")
        found |= {each.absolute(): each for each in paths}
    if not found:
        raise RemapError("There are no inputs. Pass files, folders or patterns.")
    return list(found.values())


def names_a_store(output: PathLike) -> bool:
    return Path(output).suffix.lower() == folders.SUFFIX


def pair(inputs: list[Path], output: PathLike, also_read: Iterable[PathLike] = ()) -> list[tuple[Path, Path]]:
    """Each input with its output. A batch that could destroy an input or mix two results is refused whole."""
    place = Path(output).expanduser()
    folder = place.is_dir() or os.fspath(output).endswith(("/", os.sep))
    if not folder and len(inputs) > 1 and (place.suffix.lower() in _NETCDF_SUFFIXES or place.exists()):
        for absent in (each for each in inputs if not os.path.lexists(each)):
            raise RemapError(f"There is no input {absent}. If it belongs to a flag's list, join the list with commas.")
        raise RemapError(f"{len(inputs)} inputs would share the output {place}. Give a folder as the output.")
    if folder or len(inputs) > 1 or not (place.suffix.lower() in _NETCDF_SUFFIXES + _HDF5_SUFFIXES or place.exists()):
        outputs = [place / _output_name(each) for each in inputs]
    else:
        outputs = [place]
    sources: dict[Path, Path] = {}
    for source, target in zip(inputs, outputs, strict=True):
        if (other := sources.setdefault(atomic.destination(target), source)) != source:
            raise RemapError(f"{other} and {source} would share the output {target}. Convert them to separate folders.")
    if blocking := next((each for each in outputs[0].parents if each.exists() and not each.is_dir()), None):
        raise RemapError(f"The output can't go inside {blocking}, which is a file. Choose another place.")
    protect([*inputs, *map(Path, also_read)], outputs)
    return list(zip(inputs, outputs, strict=True))


def _output_name(source: Path) -> str:
    if source.suffix.lower() in (*_HDF5_SUFFIXES, folders.SUFFIX):
        return source.with_suffix(".nc").name
    return f"{source.absolute().name}.nc" if folders.is_store(source) else source.name


def protect(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Files are compared by their inodes, which sees through every kind of link."""
    read = {_identity(path): path for path in inputs if path.exists()}
    # Through folders that are yet to be made, only the resolved name shows what would be replaced.
    for output in (each for each in map(atomic.destination, outputs) if each.exists()):
        if source := read.get(_identity(output)):
            raise RemapError(f"The output {output} is the input {source}, which is never replaced. Choose another.")
        if not output.is_file():
            raise RemapError(f"The output {output} exists and is not a plain file. Choose another.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
