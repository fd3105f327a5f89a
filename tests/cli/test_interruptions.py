"""Real processes that are killed or run out of room: no partial file ever has a final name."""

import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

import remapgpu
from tests.files.histories import assert_same_values, load, write
from tests.support import ROOT

COMMAND = [sys.executable, "-m", "remapgpu", "convert"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
FILES = 12


@pytest.fixture
def run(tmp_path):
    first = write(tmp_path / "run" / "00.nc")
    for n in range(1, FILES):
        shutil.copy(first, first.with_name(f"{n:02}.nc"))
    return first.parent


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_killed_job_is_finished_by_a_rerun(run, tmp_path, number):
    out = tmp_path / "out"
    with subprocess.Popen(
        [*COMMAND, run, "-o", out, "--grid", "2", "--vars", "T", "--deflate", "9"],
        env=ENVIRONMENT,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None:
            time.sleep(0.002)
            if any(out.glob("*.nc")):
                # Frozen, so that the file that we see half written is still so when the signal comes.
                process.send_signal(signal.SIGSTOP)
                os.waitpid(process.pid, os.WUNTRACED)
                if caught := any(out.glob(".*.part")):
                    process.send_signal(number)
                process.send_signal(signal.SIGCONT)
                if caught:
                    break
        errors = process.communicate()[1]
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in errors
    assert any(out.glob(".*.part")) == (number == signal.SIGKILL)
    whole = list(out.glob("*.nc"))
    outcomes = remapgpu.convert(run, out, 2, vars="T", deflate=9, skip_existing=True)
    assert sorted(each.output for each in outcomes if each.status == "skipped") == sorted(whole)
    assert sorted(out.iterdir()) == [each.output for each in outcomes]
    remapgpu.convert(run / "00.nc", tmp_path / "undisturbed.nc", 2, vars="T")
    for path in whole:
        assert_same_values(load(path), load(tmp_path / "undisturbed.nc"))


@pytest.mark.parametrize("kilobytes", [1, 20, 100])
def test_a_limit_that_free_space_does_not_show_is_named(run, tmp_path, kilobytes):
    """As with a quota, the disk itself has room. Each limit stops another stage of writing netCDF-4."""
    remapgpu.convert(run / "00.nc", tmp_path / "warm.nc", format="netcdf4")

    def convert_within_the_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (kilobytes << 10, resource.RLIM_INFINITY))
        with pytest.raises(remapgpu.ConversionError, match="larger than this file system or `ulimit -f` allows"):
            remapgpu.convert(run / "00.nc", tmp_path / "out" / "00.nc", format="netcdf4")

    child = multiprocessing.get_context("fork").Process(target=convert_within_the_limit)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("format", ["classic", "netcdf4"])
def test_a_full_disk(run, tmp_path, format):
    """The disk is a small file system that only the child sees."""
    disk, kept = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir()
    script = 'd=$1 k=$2; shift 2; mount -t tmpfs -o size=1m none "$d" || exit; "$@"; s=$?; cp -r "$d" "$k"; exit $s'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", disk]
    if not shutil.which("unshare") or subprocess.run([*private, tmp_path / "trial", "true"]).returncode:
        pytest.skip("a private file system can't be mounted here")
    command = [*private, kept, *COMMAND, run, "-o", disk, "--format", format]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    failures = result.stderr.splitlines()
    assert result.returncode == 1
    assert all("No space left on device" in line for line in failures)
    assert 0 < len(list(kept.iterdir())) == FILES - len(failures) < FILES
    remapgpu.convert(run / "00.nc", tmp_path / "undisturbed.nc")
    for path in kept.iterdir():
        assert_same_values(load(path), load(tmp_path / "undisturbed.nc"))
