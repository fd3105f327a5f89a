"""Odd file systems, odd names and odd files: each works, or fails with its cause."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest

import remapgpu
from remapgpu import ConversionError, RemapError, cli
from tests.files.histories import assert_matches_accessor, assert_same_values, history, load, raw, write
from tests.support import ROOT


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# The C library's flock, but with no locks for the files under a folder that the environment names.
NO_FLOCK = r"""
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int flock(int descriptor, int operation) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, getenv("MOUNT"))) return 0;
    errno = atoi(getenv("ERRNO"));
    return -1;
}
"""
EVERY_KIND_OF_FILE = """
import remapgpu, xarray as xr
remapgpu.convert("mount/in.nc", "mount/out.nc")
remapgpu.convert("mount/in.nc", "mount/out.nc", skip_existing=True)
remapgpu.Remapper("mount/in.nc", method="nearest").to_netcdf("mount/map.nc")
remapgpu.convert("mount/in.nc", "mount/mapped.nc", weights="mount/map.nc", deflate=0, vars="FLAG")
xr.load_dataset("mount/checkpoint.hdf5", engine="climacore")
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
@pytest.mark.parametrize(
    ("mount", "number", "arguments"),
    [
        ("/mount", "524", ["-c", EVERY_KIND_OF_FILE]),
        ("/", "37", ["-m", "remapgpu", "convert", "mount/in.nc", "-o", "mount/out.nc"]),
    ],
    ids=["one mount, from Python", "every mount, by the command"],
)
def test_a_file_system_without_locks(tmp_path, mount, number, arguments):
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", "flock.so"], input=NO_FLOCK.encode(), check=True)
    write(Path("mount/in.nc"), format="NETCDF4", zlib=True, fletcher32=True)
    shutil.copy(ROOT / "tests/data/climacore/checkpoint_topo_deep.hdf5", "mount/checkpoint.hdf5")
    staged = {"LD_PRELOAD": str(tmp_path / "flock.so"), "MOUNT": mount, "ERRNO": number, "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, *arguments], env=os.environ | staged, check=True)
    assert_matches_accessor("mount/in.nc", "mount/out.nc")
    netCDF4.Dataset("mount/out.nc", "a").close()


@pytest.mark.parametrize("chunks", [(100, 2), (163, 1)], ids=["corners out of range", "a square of chunks"])
def test_time_that_is_unlimited_but_not_first_in_the_latest_hdf5_format(chunks):
    """`h5repack -L` writes this format."""
    data = history()[["lat", "lon", "TS"]].transpose("ncol", "time")
    with h5py.File("in.nc", "w", libver="latest") as file:
        for name in ("lat", "lon"):
            file[name] = data[name].values
        file.create_dataset("TS", data=data["TS"].values, chunks=chunks, maxshape=(488, None), compression="gzip")
    remapgpu.convert("in.nc", "out.nc")
    assert_matches_accessor("in.nc", "out.nc")


def write_map(path):
    remapgpu.Remapper(history(), method="nearest").to_netcdf(path)


def write_output(path):
    remapgpu.convert(write(Path("in.nc")), path, vars="TS", overwrite=True)


@pytest.mark.parametrize("writer", [write_map, write_output])
def test_replacing_a_file_keeps_its_mode_and_goes_through_a_link(writer):
    Path("scratch").mkdir()
    Path("scratch/real.nc").touch(0o440)
    Path("link.nc").symlink_to("scratch/real.nc")
    writer("link.nc")
    assert Path("link.nc").is_symlink() and load("scratch/real.nc").remap_method
    assert stat.S_IMODE(Path("scratch/real.nc").stat().st_mode) == 0o440
    assert list(Path("scratch").iterdir()) == [Path("scratch/real.nc")]


def test_two_links_to_one_output_are_refused():
    Path("out").mkdir()
    for name in "ab":
        write(Path(f"run/{name}.nc"))
        Path(f"out/{name}.nc").symlink_to("../real.nc")
    with pytest.raises(RemapError, match="would share the output"):
        remapgpu.convert("run", "out", overwrite=True)


@pytest.mark.parametrize("format", ["NETCDF3_64BIT", "NETCDF4"])
def test_a_folder_with_a_backslash_in_its_name(format):
    expected = load(write(Path("plain/in.nc"), format=format)).remap.to_grid()
    folder = Path("plain").rename("run\\1")
    write_map(folder / "map.nc")
    remapgpu.Remapper(history(), weights=folder / "map.nc")
    remapgpu.convert(folder / "in.nc", folder / "out.nc", source=folder / "in.nc")
    assert_same_values(load(folder.rename("plain") / "out.nc"), expected)


def test_a_loop_of_links_is_named():
    Path("loop.nc").symlink_to("loop.nc")
    source = write(Path("in.nc"))
    for inputs, output in ("loop.nc", "out.nc"), (source, "loop.nc"), (source, "loop.nc/out.nc"):
        with pytest.raises(RemapError, match=r"loop\.nc.* is behind a loop of symbolic links"):
            remapgpu.convert(inputs, output, overwrite=True)


def test_control_codes_in_names_stay_text(capsys):
    write(Path("run/good\nconverted \x1b[2J.nc"))
    Path("run/bad\nconverted \x1b[2J.nc").touch()
    with pytest.raises(ConversionError) as caught:
        remapgpu.convert("run", "out", dry_run=True)
    for inputs in ("run", "absent\n\x1b*"):
        with pytest.raises(SystemExit):
            cli.run(["convert", inputs, "-o", "out", "--dry-run"])
    for text in (str(caught.value), *capsys.readouterr()):
        assert "\\nconverted \\x1b[2J.nc" in text and "\x1b" not in text and len(text.splitlines()) == 2


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_a_stream_is_read_by_its_length(format):
    whole = write(Path("whole.nc"), format=format).read_bytes()
    width = 8 if format == "NETCDF3_64BIT_DATA" else 4
    stream = whole[:4] + b"\xff" * width + whole[4 + width :]
    Path("stream.nc").write_bytes(stream)
    remapgpu.convert("stream.nc", "out.nc", source="stream.nc")
    assert_matches_accessor("whole.nc", "out.nc")
    Path("stream.nc").write_bytes(stream[:-100])
    with pytest.raises(ConversionError, match="truncated"):
        remapgpu.convert("stream.nc", "cut.nc")


def test_a_partly_written_enumeration_is_copied_as_it_is():
    with netCDF4.Dataset(write(Path("in.nc"), format="NETCDF4"), "a") as file:
        file.createVariable("state", file.createEnumType("u1", "switch", {"off": 0, "on": 1}), "lev")[:2] = [1, 0]
    remapgpu.convert("in.nc", "out.nc", vars="TS")
    with raw("in.nc") as before, raw("out.nc") as after:
        assert list(after["state"][:]) == list(before["state"][:])
        assert after["state"].datatype.enum_dict == {"off": 0, "on": 1}


@pytest.mark.parametrize("dim", ["lev", "ncol"])
@pytest.mark.parametrize(("storage", "cause"), [({"dtype": "f2"}, "float16"), ({"compression": "lzf"}, "filter")])
def test_a_variable_that_netcdf_cannot_read_is_named(dim, storage, cause):
    with h5py.File(write(Path("in.nc"), format="NETCDF4"), "a") as file:
        odd = file.create_dataset("ODD", data=np.zeros(history().sizes[dim], "f4"), **storage)
        odd.dims[0].attach_scale(file[dim])
    with pytest.raises(ConversionError, match=f"'ODD' can't be read: .*{cause}.* Leave it out with --exclude"):
        remapgpu.convert("in.nc", "out.nc")
    assert remapgpu.convert("in.nc", "out.nc", exclude="ODD")[0].status == "converted"


def test_a_platform_without_positioned_reads_is_refused_clearly(monkeypatch):
    source = write(Path("in.nc"))
    monkeypatch.delattr(os, "preadv")
    with pytest.raises(RemapError, match="On Windows, run them in WSL"):
        remapgpu.convert(source, "out.nc")
