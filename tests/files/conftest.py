import pytest

from remapgpu.batch import slabs


@pytest.fixture
def small_slabs(monkeypatch):
    """Cut the tests' small files as large ones are cut: a few levels a slab."""
    monkeypatch.setattr(slabs, "_USUAL_BYTES", 20_000)
    monkeypatch.setattr(slabs, "_MOST_BYTES", 40_000)
