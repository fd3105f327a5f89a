"""What `remapgpu info` prints."""

import platform
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numba

from remapgpu.batch.outputs import plan_groups
from remapgpu.batch.settings import Settings, resolved
from remapgpu.cli.text import counted, printable
from remapgpu.engines.cuda import device
from remapgpu.errors import RemapError
from remapgpu.formats.zarr.inputs import open_file_or_store
from remapgpu.plan.explain import explain
from remapgpu.runtime import memory, threads
from remapgpu.version import VERSION


def show(lines: Iterable[str]) -> None:
    print(printable("\n".join(lines)))


def machine() -> Iterator[str]:
    yield f"remapgpu {VERSION}, Python {platform.python_version()}, Numba {numba.__version__}"
    gigabytes = memory.total_bytes() / 1e9
    yield f"CPU:  {counted(threads.count(), 'thread')}, {platform.machine()}, {gigabytes:.0f} GB of memory"
    yield f"CUDA: not available. {cause}." if (cause := device.problem()) else f"CUDA: {device.name()}"


def file(path: Path, keywords: dict[str, Any]) -> Iterator[str]:
    settings = Settings(resolved(keywords))
    try:
        with open_file_or_store(path) as opened:
            plans, refusals = plan_groups(opened.groups, settings)
            kind = "Zarr store" if path.is_dir() else f"{opened.data_model}, {path.stat().st_size / 1e6:,.1f} MB"
            yield f"{path}: {kind}"
            for group in opened.groups:
                if len(opened.groups) > 1:
                    yield f"\nGroup {group.path}"
                if group.path in plans:
                    yield repr(explain(plans[group.path].plan, plans[group.path].variables))
                else:
                    yield f"Copied as it is. {refusals.get(group.path, '')}".strip()
    except RemapError as error:
        raise RemapError(f"{path}: {error}") from None
