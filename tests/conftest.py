import gc

import pytest


def pytest_collection_finish():
    # Every full collection would otherwise walk all that PyTorch and transformers imported.
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("There is no CUDA device.")
