import pytest

from tests.formats.climacore.checkpoints import Writer


@pytest.fixture
def writer(tmp_path):
    return Writer(tmp_path / "day0.0.hdf5")
