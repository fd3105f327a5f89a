"""The limits of a job, in trees of control groups that are laid out as Slurm and Docker lay them out."""

import resource

import psutil
import pytest
from numba import config

from remapgpu import TooLargeError
from remapgpu.runtime import limits, memory, threads

JOBS = {
    "Slurm, version 2": (
        "0::/slurmstepd.scope/job_7/step_0/user/task_0\n",
        {
            "slurmstepd.scope/job_7/memory.max": "1000000000\n",
            "slurmstepd.scope/job_7/cpu.max": "250000 100000\n",
            "slurmstepd.scope/job_7/step_0/user/task_0/memory.max": "max\n",
            "slurmstepd.scope/job_7/step_0/user/task_0/cpu.max": "max 100000\n",
            "slurmstepd.scope/job_8/memory.max": "5\n",
        },
    ),
    "Slurm, version 1": (
        "7:memory:/slurm/uid_1/job_7/step_0\n3:cpu,cpuacct:/slurm/uid_1/job_7/step_0\n1:name=systemd:/\n",
        {
            "memory/memory.limit_in_bytes": "9223372036854771712\n",
            "memory/slurm/uid_1/job_7/memory.limit_in_bytes": "1000000000\n",
            "cpu/cpu.cfs_quota_us": "-1\n",
            "cpu/cpu.cfs_period_us": "100000\n",
            "cpu/slurm/uid_1/job_7/cpu.cfs_quota_us": "250000\n",
            "cpu/slurm/uid_1/job_7/cpu.cfs_period_us": "100000\n",
        },
    ),
    "Docker, which shows the host's name for the group": (
        "0::/docker/0123abcd\n",
        {"memory.max": "1000000000\n", "cpu.max": "250000 100000\n"},
    ),
}


@pytest.fixture(autouse=True)
def large_node(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(config, "NUMBA_NUM_THREADS", 128)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setattr(memory, "_fixed_limit", memory._fixed_limit.__wrapped__)
    monkeypatch.setattr(threads, "_most", threads._most.__wrapped__)


@pytest.mark.parametrize("job", JOBS)
def test_a_jobs_limits_hold_and_not_the_hosts(tmp_path, monkeypatch, job):
    memberships, files = JOBS[job]
    for name, text in (files | {"cgroup": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (memory.total_bytes(), threads.count()) == (10**9, 3)
    with pytest.raises(TooLargeError, match=r"needs 2\.0 GB of memory, and this job is limited to 1\.0 GB"):
        memory.require(2e9, "The result", "")
    monkeypatch.setenv("NUMBA_NUM_THREADS", "128")
    assert threads.count() == 128


def test_without_control_groups_the_hosts_limits_hold():
    assert (memory.total_bytes(), threads.count()) == (psutil.virtual_memory().total, 128)


def test_ulimit_holds_for_memory_and_threads(monkeypatch):
    unlimited = resource.RLIM_INFINITY
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (2 << 30 if kind == resource.RLIMIT_AS else unlimited,) * 2)
    assert threads.count() == 4
    with pytest.raises(TooLargeError, match="`ulimit` leaves this process"):
        memory.require(2 << 30, "The result", "")
