"""A stream of batches that never ends is refused."""

import numpy as np
import pytest
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from tangentkit.torch import check_laziness, wrap


def endless(batch):
    yield from [batch] * 200
    raise AssertionError("still reading past the limit")


class Stream(IterableDataset):
    def __iter__(self):
        return endless(np.ones(3))


@pytest.mark.parametrize(
    "use",
    [
        lambda network: network.ntk()(endless(np.ones((2, 3)))),
        lambda network: network.ntk()(DataLoader(Stream())),
        lambda network: check_laziness(nn.Linear(3, 1), endless((np.ones((2, 3)), np.ones(2)))),
    ],
)
def test_too_many_batches(use, monkeypatch):
    monkeypatch.setattr("tangentkit._base.batches._MAX_BATCHES", 100)
    with pytest.raises(ValueError, match="over 100 batches"):
        use(wrap(nn.Linear(3, 1)))


def test_batches_that_would_fill_the_memory():
    vast = np.broadcast_to(1.0, (10**14, 3))
    with pytest.raises(MemoryError, match="Joining the batches of X"):
        wrap(nn.Linear(3, 1)).ntk()(endless(vast))
