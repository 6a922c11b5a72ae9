import pytest

from tangentkit._data.dataset import load_dataset
from tangentkit._data.reading import ReadOptions


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file, and load it. Other keywords are `ReadOptions`."""

    def save_and_load(content, *, target=None, labels=None, drop=(), **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(
            path, target=target, labels=labels, drop=drop, options=ReadOptions(**options)
        )

    return save_and_load
