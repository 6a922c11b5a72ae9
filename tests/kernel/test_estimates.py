"""The estimate of the time left, on a clock that the test moves."""

from itertools import count

import numpy as np
import pytest

import tangentkit as tk
from tangentkit._base import progress
from tangentkit._kernels.fused.conv import kernel as conv_kernel


def test_long_work_is_announced_early_and_seldom(monkeypatch, caplog):
    # The first piece compiles, and each of the others takes a second.
    monkeypatch.setattr(progress, "monotonic", count(500).__next__)
    with progress.estimated_task("Kernel", 603) as advance:
        for _ in range(603):
            advance(1)
    assert caplog.messages[0] == "Kernel: 0% done, about 10 minutes left."
    assert len(caplog.messages) == 10


def test_short_work_is_silent(monkeypatch, caplog):
    monkeypatch.setattr(progress, "monotonic", count().__next__)
    with progress.estimated_task("Kernel", 25) as advance:
        for _ in range(25):
            advance(1)
    assert not caplog.messages


@pytest.mark.parametrize(
    "work", [lambda k, X: k(X), lambda k, X: k.diag(X), lambda k, X: k.operator(X) @ np.ones(60)]
)
def test_kernels_give_estimates_for_few_images(work, monkeypatch, caplog):
    monkeypatch.setattr(progress, "monotonic", count(step=100).__next__)
    monkeypatch.setattr(conv_kernel, "_CELLS_PER_TILE", 1)
    work(tk.ConvNet(readout="average").ntk(), np.ones((60, 5, 5, 1)))
    assert any(message.startswith("Kernel") for message in caplog.messages)
