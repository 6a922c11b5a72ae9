"""What every real, finite network offers."""

from collections.abc import Iterable
from typing import Any, Self

from numpy.typing import ArrayLike

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.namespace import to_numpy
from tangentkit._base.pickling import Picklable
from tangentkit._base.samples import read_samples
from tangentkit._base.validation import (
    as_columns,
    as_flag,
    as_positive,
    as_steps,
    as_targets,
    as_times,
    require_sample_shape,
)
from tangentkit._kernels.empirical.kernel import EmpiricalKernel
from tangentkit._training import descent
from tangentkit._training.history import History, follow, recorded_steps, warn_of_divergence
from tangentkit._training.losses import VALIDATION_X, VALIDATION_Y, as_validation, read_losses
from tangentkit._training.optimizers import RealLearner
from tangentkit._training.recipe import Recipe, as_recipe
from tangentkit._training.runs import FlowRun, TrainingRun
from tangentkit._training.trainer import Trainable


class Network(Picklable, Trainable):
    """One network with actual weights, which never change. Get one from `model.build(...)`.

    Attributes
    ----------
    architecture : Architecture
        A wrapped module has none.
    input_shape : tuple of int
    width, n_outputs : int
    """

    architecture: Any  # Its class builds networks, so it cannot be named here.
    input_shape: tuple[int, ...]
    width: int
    n_outputs: int

    def predict(self, X: ArrayLike) -> Array:
        """Return the outputs: shape (n,) for one output, else (n, k)."""
        outputs = self._outputs(self._samples(X, "X", allow_empty=True))
        return outputs[:, 0] if self.n_outputs == 1 else outputs

    def ntk(self) -> EmpiricalKernel:
        """Return the Gram matrix of an output's gradients (eq. 1), averaged over the outputs."""
        return EmpiricalKernel(self)

    def ntk_tensor(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        """Return the kernel between every pair of rows and of outputs: shape (n, m, k, k)."""
        left, right = self.ntk()._pair(X, Z)  # A wrapped module learns its outputs from them.
        return to_numpy(self.ntk()._full(left, right, self.n_outputs)).transpose(0, 2, 1, 3)

    def train(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        learning_rate: float,
        steps: Iterable[int],
        track: bool = False,
    ) -> TrainingRun[Self]:
        """Train a copy by full-batch gradient descent on ½ Σ (u − y)².

        Parameters
        ----------
        X : array-like with one sample per row
        y : array-like of shape (n,) or (n, n_outputs)
        learning_rate : float
            A rate past 2 / λ_max gets a `LearningRateWarning`. If training then blows up, it
            stops with a `DivergenceWarning` and returns the steps that it reached.
        steps : sequence of int
            The steps to report. Step 0 is the untrained network.
        track : bool
            Measure weight movement and kernel drift at every reported step, not only the last.
        """
        return descent.descend(
            self,
            *self._training_data(X, y),
            as_positive(learning_rate, "learning_rate"),
            as_steps(steps),
            as_flag(track, "track"),
        )

    def train_with(
        self, X: Any, y: Any, recipe: Recipe, validation: tuple[Any, Any] | None = None
    ) -> History:
        """Train a copy by a `Recipe`, on the same batches as `Analysis.simulate`.

        If training blows up, it stops with a `DivergenceWarning` and returns the steps it reached.

        Parameters
        ----------
        X : array-like with one sample per row
        y : array-like
            Class numbers under cross-entropy, and otherwise of shape (n,) or (n, n_outputs).
        validation : (X, y), optional
            Rows that are scored at each recorded step, and never trained on.
        """
        recipe, samples = as_recipe(recipe), [self._samples(X, "X")]
        targets = [self._targets(y)]
        if validation is not None:
            rows, labels = as_validation(validation)
            held_out = self._samples(rows, VALIDATION_X)
            samples = list(self._aligned(samples[0], held_out, VALIDATION_X))
            targets.append(self._targets(labels, VALIDATION_Y))
        losses = read_losses(recipe.loss, targets, list(map(len, samples)), self.n_outputs)
        learner = RealLearner(self, recipe, samples)
        curves, stopped = follow(learner, recipe, losses, recorded_steps(recipe.steps), "Training")
        warn_of_divergence("Training", recipe, stopped)
        return History(**curves, network=learner.network if stopped is None else self)

    def flow(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        times: Iterable[float],
        max_step: float | None = None,
        track: bool = False,
    ) -> FlowRun[Self]:
        """Train a copy by gradient flow on ½ Σ (u − y)², and report at `times`.

        Time is the learning rate times the number of steps. The flow is integrated by Euler steps,
        never longer than `max_step`. While the kernel changes little, they keep the loss within
        0.1% of its initial value of the exact flow's. A narrow network with a tiny κ can be
        further out; check it with a smaller `max_step`. The other arguments are those of `train`.
        """
        return descent.flow(
            self,
            *self._training_data(X, y),
            as_times(times),
            float("inf") if max_step is None else as_positive(max_step, "max_step"),
            as_flag(track, "track"),
        )

    def _samples(self, X: ArrayLike, name: str, *, allow_empty: bool = False) -> Array:
        samples = read_samples(X, name, allow_empty=allow_empty)
        require_sample_shape(samples, name, self.input_shape, "the network's input")
        return samples

    def _targets(self, y: Any, name: str = "y") -> Any:
        """Return the targets in a form that NumPy reads."""
        return y

    def _require_outputs(self, n_columns: int, name: str = "y") -> None:
        if n_columns != self.n_outputs:
            raise InputError(
                f"{name} has {n_columns} column(s) but the network has {self.n_outputs} "
                f"output(s). Build it with n_outputs={n_columns}."
            )

    def _training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        samples = self._samples(X, "X")
        targets = as_columns(as_targets(self._targets(y), "y", len(samples)))
        self._require_outputs(targets.shape[1])
        return samples, targets

    def _outputs(self, X: Array) -> Array:
        """Return the (n, k) outputs for checked samples."""
        return self._require_finite(self._apply(X), "output")
