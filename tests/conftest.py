import pytest

from tests.support import has_gpu


def pytest_collection_modifyitems(items):
    needing_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if needing_gpu and not has_gpu():
        for item in needing_gpu:
            item.add_marker(pytest.mark.skip(reason="no usable CUDA device"))
