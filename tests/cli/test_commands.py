"""The command as a user meets it: flags, messages and exit statuses."""

import dataclasses
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import remapgpu
from remapgpu import cli
from remapgpu.cli import flags
from remapgpu.plan import targets
from remapgpu.plan.options import Options
from tests.files.histories import assert_matches_accessor, history, load, write
from tests.support import ROOT

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(Path("in.nc"))

    def run(line, status=0):
        with pytest.raises(SystemExit) as caught:
            cli.run(line.split(" "))
        printed = capsys.readouterr()
        assert caught.value.code == status, printed.err
        return printed

    return run


def test_every_keyword_has_a_flag(command):
    text = command("convert --help").out
    for name in ("grid", *targets.KEYWORDS, *(field.name for field in dataclasses.fields(Options))):
        assert f"  --{name.replace('_', '-')} " in text
    assert "Examples:" in text


def test_help_imports_no_engine_and_a_script_of_any_name_gets_the_accessor(tmp_path):
    script = tmp_path / "remapgpu"
    script.write_text("from remapgpu.cli import main\nimport xarray\nxarray.Dataset.remap\nmain()")
    command = [sys.executable, "-X", "importtime", script, "convert", "--help"]
    imports = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=True).stderr
    names = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "typer" in names
    assert not names & {"numba", "scipy", "dask.array", "h5py", "netCDF4", "rich.console"}


@pytest.mark.parametrize(
    ("line", "keywords"),
    [
        ("--grid 7.5 --vectors none", {"grid": 7.5, "vectors": False}),
        ("--plev 85000,50000 --extrapolate ecmwf", {"plev": [85000, 50000], "extrapolate": "ecmwf"}),
        (
            "--grid 20x48 --method T=bilinear,PS=nearest",
            {"grid": (20, 48), "method": {"T": "bilinear", "PS": "nearest"}},
        ),
        (
            "--lat 30:-30:-5 --lon -20,0,5 --min-valid 1",
            {"lat": range(30, -31, -5), "lon": [-20, 0, 5], "min_valid": 1},
        ),
    ],
)
def test_flags_mean_what_keywords_do(command, line, keywords):
    printed = command(f"convert in.nc -o out.nc {line}")
    assert_matches_accessor("in.nc", "out.nc", **keywords)
    assert printed.out.startswith("converted in.nc -> out.nc: 11 fields, ne3np4:equiangular to ")
    assert f"remapgpu convert in.nc -o out.nc {line}\n" in load("out.nc").history


def test_ranges_and_pairs():
    parsed = flags.keywords({"lat": "0:0.3:0.1", "vectors": "U:V,TAUX:TAUY", "extrapolate": "none", "z": None})
    assert parsed.pop("lat").tolist() == [0, 0.1, 0.2, 0.3]
    assert parsed == {"vectors": [("U", "V"), ("TAUX", "TAUY")], "extrapolate": "none"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convert absent.nc -o out.nc", "absent.nc: No such file"),
        ("convert in.nc -o in.nc --overwrite", "never replaced"),
        ("convert in.nc -o in.nc/out.nc", "inside in.nc, which is a file"),
        ("convert in.nc -o out.nc --lat 1,north --lon 3", "--lat takes A,B"),
        ("convert in.nc -o out.nc --lat 0:1:1e-30 --lon 3", "--lat takes A,B"),
        ("convert in.nc -o out.nc --grid 0.00001", "too large"),
        ("convert in.nc -o out.nc --vectors U,V", "--vectors takes EAST:NORTH"),
        ("convert in.nc -o out.nc --backend fast", "--backend 'fast' is not known"),
        ("convert in.nc -o out.nc --extrapolate nearest", "--extrapolate 'nearest' applies only with --plev or --z or"),
        ("info absent.nc", "No such file"),
        ("weights in.nc -o in.nc --overwrite", "never replaced"),
    ],
)
def test_a_mistake_gets_one_line(command, line, message):
    (error,) = command(line, status=1).err.splitlines()
    assert message in error
    assert [path.name for path in Path().iterdir()] == ["in.nc"]


def test_a_log_has_a_line_for_each_file_and_a_summary(command):
    Path("[red]\x1b[2J.nc").touch()
    printed = command("convert . -o out", status=1)
    assert printed.err.startswith(r"failed [red]\x1b[2J.nc: The file is not netCDF")
    assert "2 files in" in printed.out and "1 converted, 1 failed" in printed.out
    assert "\x1b" not in printed.out + printed.err
    assert command("convert in.nc -o quiet.nc --quiet") == ("", "")


def test_a_warning_is_one_line_for_the_whole_batch(command):
    write(Path("more.nc"))
    arguments = [sys.executable, "-m", "remapgpu", "convert", "in.nc", "more.nc", "-o", "out", "--plev", "120000"]
    (line,) = subprocess.run(arguments, env=ENVIRONMENT, capture_output=True, text=True, check=True).stderr.splitlines()
    assert line.startswith("remapgpu: warning: None of the new levels")


def test_a_terminal_has_a_bar(command):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "remapgpu", "convert", "in.nc", "-o", "out.nc"]
    shown = b""
    with subprocess.Popen(arguments, env=ENVIRONMENT | {"TERM": "xterm"}, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while text := terminal.read(4096):
                shown += text
    assert all(part in shown for part in (b"100%", b" left", b"converted in.nc", b"1 file in"))


def test_info(command):
    heading, table = command("info in.nc --plev 85000").out.split("\n", 1)
    assert heading.startswith("in.nc: NETCDF3_64BIT_OFFSET")
    raw = load("in.nc", decode_cf=False)
    assert sorted(table.splitlines()) == sorted(repr(raw.remap.explain(plev=[85000])).splitlines())
    assert [line.split()[0] for line in command("info").out.splitlines()] == ["remapgpu", "CPU:", "CUDA:"]


def test_weights_written_and_applied_give_the_direct_result(command):
    command("weights in.nc -o map.nc --method bilinear")
    assert "exists" in command("weights in.nc -o map.nc --method bilinear", status=1).err
    command("convert in.nc -o out.nc --weights map.nc --vars T")
    np.testing.assert_allclose(load("out.nc")["T"], history().remap.to_grid(method="bilinear")["T"], rtol=1e-6)


def test_demo(command):
    pytest.importorskip("matplotlib")
    lines = dict(line.strip().split(": ", 1) for line in command("demo").out.splitlines() if ": " in line)
    assert lines["Backend"] in ("cpu", "cuda")
    assert 0 < float(lines["Error"].split()[0]) < 1e-7
    # Bilinear interpolation's error is 0.15 K, most of it on mountains that the grid barely resolves.
    assert 0 < float(lines["Error"].split("and ")[1].split()[0]) < 0.15
    assert Path("remapgpu-demo/demo.png").read_bytes().startswith(b"\x89PNG")
    Path("remapgpu-demo/latlon.nc").write_bytes(b"someone's work")
    assert "latlon.nc exists, and is not the demo's" in command("demo", status=1).err


def test_the_sample_is_in_hydrostatic_balance_and_its_exact_fields_are_the_remapped_ones():
    sample = remapgpu.sample_dataset(8, levels=60, times=1, dtype="float64")
    log_p = np.log(sample["hyam"] * sample["P0"] + sample["hybm"] * sample["PS"])
    thickness = -287.042 / 9.80616 * sample["T"].rolling(lev=2).mean()[:, 1:] * log_p.diff("lev")
    np.testing.assert_allclose(sample["Z3"].diff("lev"), thickness, rtol=1e-3)
    result = sample[["lat", "lon", "TS"]].astype("float32").remap.to_grid()
    exact = remapgpu.sample_dataset(times=1, lat=result["lat"], lon=result["lon"])
    assert abs(result["TS"] - exact["TS"]).mean() < 0.05
