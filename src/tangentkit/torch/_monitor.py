"""Whether a module trains lazily: in a trial on a copy, or in the user's own loop."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from tangentkit._analysis.laziness.check import DriftMeter, baseline_mse, train_and_measure
from tangentkit._analysis.laziness.result import Laziness
from tangentkit._analysis.laziness.rows import Rows, labelled_rows
from tangentkit._analysis.problem import Problem
from tangentkit._base.errors import DivergenceWarning, InputError, warn
from tangentkit._base.pickling import Picklable, State, without
from tangentkit._base.validation import as_count, as_flag
from tangentkit._training.descent import BLOW_UP
from tangentkit.torch._batch_norm import batch_norms
from tangentkit.torch._calling import NotFiniteError, Output
from tangentkit.torch._network import TorchNetwork, wrap
from tangentkit.torch._state import copy_of, differentiating, kept_random_state

# The fields of `Laziness` that a reading holds, in order.
_MEASURES = (
    "kernel_scale",
    "kernel_shape_change",
    "kernel_drift",
    "relative_weight_movement",
    "alignment",
)


def check_laziness(
    module: nn.Module,
    X: Any,
    y: Any = None,
    *,
    learning_rate: float | None = None,
    steps: int | None = None,
    zero_output: bool = False,
    output: Output | None = None,
    batch_norm: Literal["running", "batch"] = "running",
    max_rows: int = 500,
    max_bytes: int | None = None,
) -> Laziness:
    """Train a copy by full-batch gradient descent on ½ Σ (u − y)², and see how its kernel moves.

    Parameters
    ----------
    X : tensor, array or data loader
    y : tensor or array
        The target outputs, or class numbers, which become one-hot for a module with several
        outputs. Leave it out if `X` is a loader of (inputs, labels), or has a "labels" key.
    learning_rate, steps : optional
        As in `Analysis.laziness`.
    zero_output : bool
        Subtract the untrained output throughout, so that training need not unlearn it.
    output, batch_norm
        As in `wrap`.
    max_rows : int
        Past this many rows, a fixed random sample is used.
    """
    network = wrap(module, output, batch_norm, max_bytes=max_bytes)
    with kept_random_state():
        rows = labelled_rows(network, X, y, as_count(max_rows, "max_rows"))
    problem, zeroed = Problem(network, rows.X), as_flag(zero_output, "zero_output")
    return train_and_measure(problem, rows.required_targets(), learning_rate, steps, zeroed)[0]


class Monitor(Picklable):
    """Takes the laziness check's measures in your own training loop, and leaves it undisturbed.

    Make it before training, call `record` after each optimiser step, and ask for the `result`.
    It measures copies with dropout off. Batch normalisation that is in training mode when the
    monitor is made uses the statistics of the measured rows, held fixed.

    Parameters
    ----------
    X, y
        Training rows and their labels, as in `check_laziness`. Without labels there is no
        alignment and no loss.
    every : int
        Measure at every such step. Each measurement forms one kernel matrix.
    loss_fn : callable, optional
        Your loss, called as `loss_fn(outputs, y)` on the measured rows. By default it is the
        cross-entropy for class numbers, and otherwise the mean squared error.
    output : callable, optional
        As in `wrap`.
    max_rows : int
        Past this many rows, a fixed random sample is measured.
    """

    def __init__(
        self,
        module: nn.Module,
        X: Any,
        y: Any = None,
        *,
        every: int = 1,
        loss_fn: Callable[[torch.Tensor, torch.Tensor], Any] | None = None,
        output: Output | None = None,
        max_rows: int = 64,
        max_bytes: int | None = None,
    ) -> None:
        self._every, most = as_count(every, "every"), as_count(max_rows, "max_rows")
        if loss_fn is not None and not callable(loss_fn):
            raise TypeError(f"loss_fn must be a function such as MSELoss(), but is {loss_fn!r}.")
        wrapped = wrap(module, output, max_bytes=max_bytes)
        self._module, self._trainable = module, set(wrapped._trainable())
        self._device, self._dtype = wrapped._torch_device, wrapped._dtype
        self._batch_norms = [
            name
            for name, layer in batch_norms(module).items()
            if layer.training or layer.running_mean is None
        ]
        with differentiating(self._device):
            self._checked = wrapped._with_module(self._copy())
            self._rows = rows = labelled_rows(self._checked, X, y, most)
            if loss_fn is not None:
                rows.required_targets()
            self._loss_fn = loss_fn or (nn.functional.cross_entropy if rows.classes else None)
            first = self._snapshot()
            self._meter = DriftMeter(first, rows.X, rows.targets)
            self._readings, self._losses = [self._meter.read(first)], [self._loss(first)]
        if not math.isfinite(self._losses[0]):
            raise InputError(f"The untrained loss is {self._losses[0]}. Check loss_fn and y.")
        self._steps, self._step, self._diverged = [0], 0, False

    def __repr__(self) -> str:
        return f"Monitor({len(self._rows.X):,} rows, last measured at step {self._steps[-1]:,})"

    def _pack(self, attributes: State) -> State:
        kept = without(attributes, "_meter", "_device", "_dtype")
        return kept | {"_rows": vars(attributes["_rows"]), "_first": attributes["_meter"]._first}

    def _unpack(self, state: State) -> None:
        # The user's module may hold this monitor, and then it is still empty.
        super()._unpack(without(state, "_first"))
        self._device, self._dtype = self._checked._torch_device, self._checked._dtype
        self._rows = rows = Rows(**state["_rows"])
        with differentiating(self._device):
            self._checked._samples(rows.X, "X")  # The snapshots inherit this check.
            self._meter = DriftMeter(state["_first"], rows.X, rows.targets)

    # It may be called from a compiled training step.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def record(self, step: int | None = None) -> dict[str, float]:
        """Count one optimiser step, or give their total as `step`, and measure if that is due.

        If training has blown up, it warns once and measures no more.

        Returns
        -------
        dict of str to float
            For a logger, and empty if nothing was measured. It has `kernel_scale`,
            `kernel_shape_change`, `kernel_drift` and `relative_weight_movement`, as in `Laziness`;
            `lambda_max`, the largest eigenvalue of `ntk()` on the measured rows; and with labels,
            `alignment` and `loss`.
        """
        self._step = self._step + 1 if step is None else as_count(step, "step", self._step)
        if self._diverged or self._step // self._every == self._steps[-1] // self._every:
            return {}
        with differentiating(self._device), np.errstate(all="ignore"):
            measures = self._measure()
        self._diverged = not measures
        if self._diverged:
            warn(
                f"Training had blown up by step {self._step:,}, and the monitor has stopped. "
                "Lower the learning rate.",
                DivergenceWarning,
            )
        return measures

    def result(self) -> Laziness:
        """Return the measures so far, with their verdict. There is no forecast."""
        targets, baseline = self._rows.targets, self._losses[0]
        if targets is not None and self._loss_fn is None:
            baseline = baseline_mse(baseline, targets)
        losses = None if targets is None else np.array(self._losses)
        steps = np.array(self._steps)
        return self._meter.result(steps, self._readings, losses, baseline, self._diverged)

    def _measure(self) -> dict[str, float]:
        """Keep and return one reading, unless training has blown up."""
        if not all(weights.isfinite().all() for weights in self._module.parameters()):
            return {}
        network = self._snapshot()
        try:
            loss, kernel = self._loss(network), network.ntk()(self._rows.X)
        except NotFiniteError:
            return {}
        if not abs(loss) <= BLOW_UP * max(abs(self._losses[0]), 1):
            return {}
        self._steps.append(self._step)
        self._readings.append(reading := self._meter.read(network, kernel))
        self._losses.append(loss)
        measures = dict(zip(_MEASURES, map(float, reading), strict=True), loss=loss)
        if self._rows.targets is None:
            del measures["alignment"], measures["loss"]
        return measures | {"lambda_max": float(np.linalg.eigvalsh(kernel)[-1])}

    def _copy(self) -> nn.Module:
        module = copy_of(self._module).eval()
        # Layers that are frozen or thawed later would otherwise read as a change of the kernel.
        for name, weights in module.named_parameters():
            weights.requires_grad_(name in self._trainable)
        for name in self._batch_norms:
            _fix_statistics(module.get_submodule(name), self._device, self._dtype)
        return module

    def _snapshot(self) -> TorchNetwork:
        """Running statistics lag behind training, and their catching up is no learning."""
        network = self._checked._with_module(self._copy())
        if self._batch_norms:
            layers = map(network._module.get_submodule, self._batch_norms)
            hooks = [layer.register_forward_pre_hook(_take_statistics) for layer in layers]
            with network._running(), torch.no_grad():
                network._forward(self._rows.X)
            for hook in hooks:
                hook.remove()
        return network

    def _loss(self, network: TorchNetwork) -> float:
        rows = self._rows
        if rows.targets is None or rows.labels is None:
            return 0.0
        outputs = network._outputs(rows.X)
        if self._loss_fn is None:
            return float(np.mean(np.square(outputs - rows.targets)))
        labels = torch.tensor(rows.labels, dtype=torch.long if rows.classes else self._dtype)
        if not rows.classes and len(network._output_shape) > 1:
            labels = labels.reshape(len(labels), *network._output_shape)
        shaped = outputs if rows.classes else outputs.reshape(labels.shape)
        with torch.no_grad():
            loss = self._loss_fn(
                torch.tensor(shaped).to(self._device, self._dtype), labels.to(self._device)
            )
        return float(torch.as_tensor(loss).mean())


def lightning_callback(X: Any, y: Any = None, *, every: int = 50, **options: Any) -> Any:
    """Return a `lightning.pytorch.Callback` that runs a `Monitor`, whose arguments these are.

    The trainer's loggers get the measures under "tangentkit/". Once training has started, the
    callback's `monitor` has the `result()`. Only the first process of a distributed job measures.
    """
    from tangentkit.torch._lightning import MonitorCallback

    return MonitorCallback(partial(Monitor, X=X, y=y, every=as_count(every, "every"), **options))


def _fix_statistics(layer: Any, device: torch.device, dtype: torch.dtype) -> None:
    """A layer with no running statistics uses those of its batch even in evaluation mode."""
    if layer.running_mean is None:
        layer.running_mean = torch.zeros(layer.num_features, device=device, dtype=dtype)
        layer.running_var = torch.ones_like(layer.running_mean)


def _take_statistics(layer: Any, inputs: tuple[torch.Tensor, ...]) -> None:
    channels = inputs[0].transpose(0, 1).flatten(1)
    layer.running_var, layer.running_mean = torch.var_mean(channels, 1, correction=0)
