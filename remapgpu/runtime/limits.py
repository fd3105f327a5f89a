"""What Slurm, a container or `ulimit` allows this process. Each limit is infinite where none is set.

Dask reads control groups too, but only at one level. Slurm sets its limits on the job, several levels below the root
and above the process's own group, so every level is read here.
"""

import math
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


def memory_bytes() -> float:
    """The memory that the process's control groups allow. The last file is version 1's, and the others version 2's."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    limits = [limit for folder in _folders("memory") for name in names for limit in _numbers(folder / name)]
    return min(limits, default=math.inf)


def cpu_quota() -> float:
    """The cores' worth of time that the process's control groups allow."""
    quota = math.inf
    for folder in _folders("cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        match _numbers(folder / "cpu.max") or version_1:
            case [time, period]:
                quota = min(quota, time / period)
    return quota


def address_space() -> float:
    """The bytes that `ulimit -v` and `ulimit -d` allow. They count memory that is only reserved, too."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=math.inf)


def _folders(controller: str) -> Iterator[Path]:
    """The process's group and its ancestors. In a container only the last exists, and it holds the limits."""
    for line in _text(_MEMBERSHIPS).splitlines():
        _, controllers, group = line.split(":", 2)
        # Version 2 has one tree, for which no controllers are named.
        if not controllers or controller in controllers.split(","):
            relative = PurePosixPath(group.lstrip("/"))
            for level in (relative, *relative.parents):
                yield _CONTROL_GROUPS / (controller if controllers else "") / level


def _numbers(path: Path) -> list[int]:
    """The numbers in a file, without the "max" or -1 that stands for no limit."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
