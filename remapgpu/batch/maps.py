"""`remapgpu weights`: an offline map for the grid of a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from remapgpu.batch import paths
from remapgpu.batch.outputs import plan_groups
from remapgpu.batch.settings import Settings, named_files, resolved
from remapgpu.formats import atomic
from remapgpu.formats.zarr.inputs import open_file_or_store
from remapgpu.grids import names
from remapgpu.remapper import Remapper


def write_weights(source: str, output: Path, overwrite: bool, keywords: Mapping[str, Any]) -> str:
    """`source` is a file on the grid, or the grid's name. Gives a description of the map."""
    paths.protect([Path(source), *named_files(keywords).values()], [output])
    if not overwrite:
        atomic.require_absent(output)
    if names.is_name(source):
        remapper = Remapper(source, **resolved(keywords))
    else:
        with open_file_or_store(Path(source)) as opened:
            plans, _ = plan_groups(opened.groups, Settings(resolved(keywords), variables=()))
        remapper = Remapper.from_planner(next(iter(plans.values())).planner)
    output.parent.mkdir(parents=True, exist_ok=True)
    remapper.to_netcdf(output)
    return remapper._describe_map()
