import pytest

from remapgpu.execute import pieces


@pytest.fixture
def small_slabs(monkeypatch):
    """Cut the tests' small files as large ones are cut: a few levels a slab."""
    monkeypatch.setattr(pieces, "_USUAL_BYTES", 20_000)
    monkeypatch.setattr(pieces, "_MOST_BYTES", 40_000)
