import gc


def pytest_collection_finish():
    # Every full collection would otherwise walk all that PyTorch and transformers imported.
    gc.collect()
    gc.freeze()
