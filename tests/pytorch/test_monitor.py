"""The monitor in a user's own training loop."""

import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tangentkit as tk
from tangentkit.torch import Monitor, check_laziness, lightning_callback, wrap

X = torch.tensor(np.random.default_rng(0).standard_normal((20, 5)) * 3 + 1)
CLASSES = X[:, :3].argmax(1)
SIGNS = X[:, :1].sign()


def mlp(*middle, outputs=1):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 16), *middle, nn.Tanh(), nn.Linear(16, outputs)).double()


def test_it_measures_what_the_check_does():
    module = mlp()
    check = check_laziness(module, X, SIGNS, steps=4)
    monitor = Monitor(module, X, SIGNS)
    optimiser = torch.optim.SGD(module.parameters(), check.learning_rate)
    for _ in range(4):
        optimiser.zero_grad()
        ((module(X) - SIGNS).square().sum() / 2).backward()
        optimiser.step()
        monitor.record()
    for name in (
        *("steps", "kernel_scale", "kernel_shape_change", "kernel_drift"),
        *("relative_weight_movement", "alignment", "loss", "progress"),
    ):
        assert getattr(monitor.result(), name) == pytest.approx(getattr(check, name))


def test_training_is_the_same_to_the_last_bit():
    def train(watched):
        module = mlp(nn.BatchNorm1d(16), nn.Dropout(), outputs=3)
        loader = DataLoader(TensorDataset(X, CLASSES), 5, shuffle=True)
        optimiser = torch.optim.Adam(module.parameters(), 0.01)
        monitor = watched and Monitor(module, loader, every=2)
        for rows, labels in loader:
            nn.functional.cross_entropy(module(rows), labels).backward()  # Gradients accumulate.
            optimiser.step()
            if monitor:
                with torch.inference_mode(), torch.autocast("cpu"):
                    monitor.record()
        assert all(layer.training for layer in module.modules())
        assert not monitor or monitor.result().steps.tolist() == [0, 2, 4]
        return [*module.state_dict().values(), torch.get_rng_state()]

    assert all(map(torch.equal, train(False), train(True)))


@pytest.mark.parametrize("compiled", ["module", "layer", "forward", "in place", "step"])
def test_compiled_code_is_neither_run_nor_recompiled(compiled):
    graphs, calls = [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return lambda *inputs: (calls.append(graph), graph(*inputs))[1]

    class Model(nn.Sequential):
        def forward(self, x):
            return self[2](self[1](self[0](x)))

    torch.compiler.reset()
    module, expected = Model(*mlp()), Monitor(mlp(), X, SIGNS).result()
    if compiled == "module":
        module = torch.compile(module, backend=backend)
    elif compiled == "layer":
        module[0] = torch.compile(module[0], backend=backend)
    elif compiled == "forward":
        Model.forward = torch.compile(Model.forward, backend=backend)
    else:
        module.compile(backend=backend)
    module(X)
    monitor = Monitor(module, X, SIGNS)
    record = monitor.record
    if compiled == "step":
        record = torch.compile(lambda: monitor.record(), backend=backend)
    record()
    assert (len(graphs), len(calls)) == (1, 1)
    module(X)
    assert (len(graphs), len(calls)) == (1, 2)
    assert monitor.result().alignment == pytest.approx([expected.alignment[0]] * 2)


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
def test_one_process_of_a_distributed_job_can_monitor_it(tmp_path):
    command = [sys.executable, Path(__file__).with_name("distributed_job.py"), tmp_path / "store"]
    ranks = [subprocess.Popen([*command, rank]) for rank in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.parametrize("tracked", [True, False])
def test_batch_norm_is_measured_as_training_sees_it(tracked):
    module = mlp(nn.BatchNorm1d(16, track_running_stats=tracked), outputs=3)
    monitor = Monitor(module, X, CLASSES)
    for _ in range(30):
        loss = nn.functional.cross_entropy(module(X), CLASSES)
    module.eval()
    monitor.record()
    result = monitor.result()
    assert result.loss == pytest.approx([loss.item()] * 2)
    assert result.kernel_drift[-1] < 1e-12
    assert result.verdict == "inconclusive"


def test_a_loss_of_ones_own_gets_outputs_shaped_like_the_labels():
    module, labels, loss_fn = mlp(), (SIGNS[:, 0] > 0).double(), nn.BCEWithLogitsLoss()
    result = Monitor(module, X, labels, loss_fn=loss_fn).result()
    assert result.loss == pytest.approx([loss_fn(module(X)[:, 0], labels).item()])


def test_without_labels_it_follows_the_kernel_of_the_first_trainable_layers():
    module = mlp()
    module[0].requires_grad_(False)
    monitor, first = Monitor(module, X), deepcopy(module)
    with torch.no_grad():
        module[-1].weight *= 3  # The last layer's own kernel does not depend on its weights.
    module.requires_grad_()
    monitor.record(7)
    result, top = monitor.result(), first[-1]
    moved = 2 * top.weight.norm() / torch.hypot(top.weight.norm(), top.bias.norm())
    assert (result.steps.tolist(), result.loss, result.alignment) == ([0, 7], None, None)
    assert result.kernel_drift[-1] < 1e-12
    assert result.relative_weight_movement[-1] == pytest.approx(moved.item())


@pytest.mark.parametrize("factor", [float("nan"), 1e25, 1e5])
def test_a_blow_up_does_not_stop_the_loop(factor):
    module = nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 1))
    monitor = Monitor(module, X, SIGNS)
    with torch.no_grad():
        for weights in module.parameters():
            weights *= factor
    with pytest.warns(tk.DivergenceWarning, match="step 1"):
        monitor.record()
    monitor.record()
    assert monitor.result().verdict == "diverged"


def test_record_returns_its_measures_when_they_are_due():
    module = mlp()
    monitor, unlabelled = Monitor(module, X, SIGNS, every=2), Monitor(module, X)
    module[0].weight.data *= 1.5
    assert monitor.record() == {}
    measures, result = monitor.record(), monitor.result()
    assert {type(value) for value in measures.values()} == {float}
    assert measures.keys() - unlabelled.record().keys() == {"alignment", "loss"}
    assert measures.pop("lambda_max") == pytest.approx(tk.analyze(wrap(module), X).lambda_max)
    assert len(measures) == 6
    assert measures == {name: getattr(result, name)[-1] for name in measures}


@pytest.mark.filterwarnings("ignore::UserWarning:lightning")
def test_lightning_logs_what_a_plain_loop_measures(tmp_path):
    from lightning.pytorch import LightningModule, Trainer, loggers

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = mlp()

        def forward(self, x):
            return self.layers(x)

        def training_step(self, batch):
            return nn.functional.mse_loss(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

    loader = DataLoader(TensorDataset(X, SIGNS), 10)
    callback, logger = lightning_callback(loader, every=2), loggers.CSVLogger(tmp_path)
    options = {"accelerator": "cpu", "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(
        max_steps=4, accumulate_grad_batches=2, callbacks=[callback], logger=logger, **options
    )
    trainer.fit(Model(), loader)

    model = Model()
    monitor, optimiser = Monitor(model, X, SIGNS, every=2), model.configure_optimizers()
    for _ in range(4):
        optimiser.zero_grad()
        model.training_step((X, SIGNS)).backward()
        optimiser.step()
        measures = monitor.record()
    logged = pd.read_csv(Path(logger.log_dir) / "metrics.csv", index_col="step")
    assert logged.index.tolist() == [2, 4]
    assert {name: logged[f"tangentkit/{name}"][4] for name in measures} == pytest.approx(measures)
    assert callback.monitor.result().loss == pytest.approx(monitor.result().loss)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="every must be at least 1"):
        Monitor(mlp(), X, every=0)
    with pytest.raises(ValueError, match="y is missing"):
        Monitor(mlp(), X, loss_fn=nn.MSELoss())
    with pytest.raises(TypeError, match="loss_fn must be a function"):
        Monitor(mlp(), X, SIGNS, loss_fn="mse")
    monitor = Monitor(mlp(), X)
    monitor.record(5)
    with pytest.raises(ValueError, match="step must be at least 5"):
        monitor.record(4)
