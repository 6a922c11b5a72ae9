"""One of two processes that train together, with and without a monitor on the first."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from tangentkit.torch import Monitor, wrap


def train(rank, watched):
    torch.manual_seed(rank)
    X, y = torch.randn(12, 5), torch.randn(12, 1)
    inner = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    module = DistributedDataParallel(inner, gradient_as_bucket_view=True)
    optimiser = torch.optim.SGD(module.parameters(), 0.1)
    monitors = [Monitor(each, X, y) for each in (module, inner) if watched]
    for _ in range(3):
        optimiser.zero_grad()
        nn.functional.mse_loss(module(X), y).backward()
        optimiser.step()
        for monitor in monitors:
            monitor.record()
    if watched:
        outer_drift, inner_drift = (monitor.result().kernel_drift for monitor in monitors)
        assert outer_drift[-1] > 0
        assert np.array_equal(outer_drift, inner_drift)
        check_wrapping(module.eval(), X)
    gradients = [p.grad for p in module.parameters()]
    return [*module.state_dict().values(), *gradients, torch.get_rng_state()]


def check_wrapping(module, X):
    module.register_forward_hook(lambda layer, inputs, output: 2 * output)
    expected = 4 * wrap(module.module).ntk_by_layer(X)["0"]
    assert np.allclose(wrap(module).ntk_by_layer(X)["module.0"], expected)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(module.module, distributed.group.WORLD)
    assert Monitor(synced.train(), X).result().steps.tolist() == [0]
    with pytest.raises(ValueError, match=r"SyncBatchNorm\) is in training mode"):
        wrap(synced).ntk()(X)


if __name__ == "__main__":
    store, rank = Path(sys.argv[1]).as_uri(), int(sys.argv[2])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    distributed.init_process_group("gloo", store, timedelta(seconds=60), 2, rank)
    assert all(map(torch.equal, train(rank, watched=rank == 0), train(rank, watched=False)))
    distributed.destroy_process_group()
