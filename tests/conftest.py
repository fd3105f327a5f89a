import importlib

import pytest

from tests import simulator
from tests.support import has_gpu


def pytest_collection_modifyitems(items):
    needing_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if needing_gpu and not has_gpu():
        for item in needing_gpu:
            item.add_marker(pytest.mark.skip(reason="no usable CUDA device"))


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request, monkeypatch):
    """CuPy, with `backend="cuda"` working. Keep cases tiny: a simulated thread is a Python thread."""
    if request.param == "simulated":
        return simulator.simulate(monkeypatch)
    return importlib.import_module("cupy")
