"""Ten times the variables take ten times the work. Calls are counted, because times would depend on the machine."""

import cProfile
import pstats

import pytest

import remapgpu
from remapgpu.batch.conversion import Converter
from remapgpu.formats import opening
from remapgpu.formats.netcdf import hdf5
from tests.files.histories import history


def with_variables(path, count, **how):
    data = history()
    fields = {f"F{n}": data["TS"] for n in range(count)} | {f"S{n}": data["nsteph"] for n in range(count)}
    data[["lat", "lon"]].assign(fields).to_netcdf(path, unlimited_dims=["time"], **how)
    return path


@pytest.mark.parametrize("how", [{"engine": "scipy"}, {"engine": "netcdf4"}], ids=["netCDF-3", "netCDF-4"])
def test_calls_grow_in_proportion(tmp_path, monkeypatch, how):
    convert, calls = Converter.convert, []

    def counted(self, request):
        with cProfile.Profile() as profile:
            outcome = convert(self, request)
        calls.append(pstats.Stats(profile).total_calls)
        return outcome

    monkeypatch.setattr(Converter, "convert", counted)
    # The first conversion loads the kernels and builds the weights.
    for n, count in enumerate([10, 9, 90]):
        remapgpu.convert(with_variables(tmp_path / f"{n}.nc", count, **how), tmp_path / "out", jobs=1)
    assert calls[1] < calls[2] <= 10 * calls[1]


def test_the_library_is_spared_what_takes_it_quadratic_time(tmp_path, monkeypatch):
    """That is defining a NETCDF4_CLASSIC file, and writing along an unlimited axis."""
    data_models, written = [], []
    creating, write = opening.creating, hdf5._write_through_library
    monkeypatch.setattr(opening, "creating", lambda path, model: data_models.append(model) or creating(path, model))
    monkeypatch.setattr(
        hdf5, "_write_through_library", lambda into, *what: written.append(into.dimensions) or write(into, *what)
    )
    remapgpu.convert(with_variables(tmp_path / "in.nc", 2, format="NETCDF4_CLASSIC"), tmp_path / "out.nc")
    assert data_models == ["NETCDF4"]
    assert written and not any("time" in dims for dims in written)
