"""What `remapgpu info` prints."""

import platform
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numba

from remapgpu.batch.groups import GroupContents
from remapgpu.batch.outputs import plan_groups
from remapgpu.batch.settings import Settings, resolved
from remapgpu.cli.text import counted, printable
from remapgpu.discover.horizontal import sources
from remapgpu.discover.variables import Variables
from remapgpu.engines.cuda import device
from remapgpu.errors import GridError, RemapError
from remapgpu.formats.zarr.inputs import open_file_or_store
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.plan.explain import Explanation, Row, explain, grids
from remapgpu.runtime import memory, threads
from remapgpu.version import VERSION

_GRID_KEYWORDS = ("grid", "lat", "lon", "x", "y", "track", "weights", "source")


def show(lines: Iterable[str]) -> None:
    print(printable("\n".join(lines)))


def machine() -> Iterator[str]:
    yield f"remapgpu {VERSION}, Python {platform.python_version()}, Numba {numba.__version__}"
    gigabytes = memory.total_bytes() / 1e9
    yield f"CPU:  {counted(threads.count(), 'thread')}, {platform.machine()}, {gigabytes:.0f} GB of memory"
    yield f"CUDA: not available. {cause}." if (cause := device.problem()) else f"CUDA: {device.name()}"


def _without_target(variables: Variables) -> Explanation | None:
    """The grid and the variables of data on lat-lon, which has no default target to plan for. None for other data."""
    try:
        found = sources.find(variables)
    except GridError:
        return None
    if not isinstance(found[0].source, LatLon):
        return None
    rows = []
    for key, each in variables.items():
        grid = next((on.source.name for on in found if on.holds(each.dims)), "")
        rows.append(Row(str(key), ", ".join(map(str, each.dims)), grid, "", ""))
    target = "Target", "none by default. Give one with --grid to see each variable's method."
    return Explanation((*grids(found), target), tuple(rows))


def file(path: Path, keywords: dict[str, Any]) -> Iterator[str]:
    settings = Settings(resolved(keywords))
    try:
        with open_file_or_store(path) as opened:
            listings = {}
            if all(keywords.get(name) is None for name in _GRID_KEYWORDS):
                found = {group.path: _without_target(GroupContents(group).variables) for group in opened.groups}
                listings = {name: each for name, each in found.items() if each}
            try:
                plans, refusals = plan_groups(opened.groups, settings)
            except GridError:
                if not listings:
                    raise
                plans, refusals = {}, {}
            kind = "Zarr store" if path.is_dir() else f"{opened.data_model}, {path.stat().st_size / 1e6:,.1f} MB"
            yield f"{path}: {kind}"
            for group in opened.groups:
                if len(opened.groups) > 1:
                    yield f"\nGroup {group.path}"
                if group.path in plans:
                    yield repr(explain(plans[group.path].plan, plans[group.path].variables))
                elif group.path in listings:
                    yield repr(listings[group.path])
                else:
                    yield f"Copied as it is. {refusals.get(group.path, '')}".strip()
    except RemapError as error:
        raise RemapError(f"{path}: {error}") from None
