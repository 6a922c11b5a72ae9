import pytest
from threadpoolctl import threadpool_limits

from tangentkit._kernels import blocks


@pytest.fixture
def small_tiles(monkeypatch):
    """Make a few dozen rows span many tiles, on several threads."""
    monkeypatch.setattr(blocks, "TILE_SIZE", 16)
    with threadpool_limits(3, user_api="blas"):
        yield
