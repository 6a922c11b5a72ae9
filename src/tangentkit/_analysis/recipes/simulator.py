"""Forecasting recipes on one set of labels, from kernels that they share."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tangentkit._analysis.problem import NO_INITIAL_OUTPUT, Problem
from tangentkit._analysis.recipes.linearized import LinearizedAdam, LinearizedSGD, adam_kernel
from tangentkit._analysis.recipes.response import Response, network_response, weight_response
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.namespace import AnyArray, like, namespace, times
from tangentkit._base.samples import concatenate
from tangentkit._base.validation import as_choice, as_columns, as_targets, shown
from tangentkit._kernels.fingerprint import fingerprint
from tangentkit._linalg import factorisations
from tangentkit._models.architecture import Architecture
from tangentkit._models.network import Network
from tangentkit._training.history import History, follow, recorded_steps
from tangentkit._training.losses import VALIDATION_X, VALIDATION_Y, Loss, as_validation, read_losses
from tangentkit._training.optimizers import RealLearner
from tangentkit._training.recipe import Recipe

Kept = TypeVar("Kept")

# An architecture's forecast is the mean over this many random initial outputs, in opposite pairs.
_DRAWS = 32
_MAX_KEPT_KERNELS = 4


class Simulator:
    """`kept` holds the latest kernels from one call to the next."""

    def __init__(
        self,
        problem: Problem,
        y: Any,
        validation: Any,
        initial: Any,
        kernel: str,
        kept: dict[Any, Any],
    ) -> None:
        self._problem, self._kept = problem, kept
        self._kind = as_choice(kernel, "kernel", ("auto", "full", "mean"))
        if isinstance(initial, str):
            as_choice(initial, "initial", ("model", "zero"))
            initial = problem.model if initial == "model" else None
        elif not (isinstance(initial, Network) or hasattr(initial, "__len__")):
            raise TypeError(
                f'initial must be "model", "zero", a Network or an array, but is {shown(initial)}.'
            )
        initial = problem.model if initial is problem.given_model else initial
        self._initial: Any = initial
        # The real network whose weights Adam, weight decay and the checks work on.
        networks = (each for each in (problem.model, initial) if isinstance(each, Network))
        self.network = next(networks, None)
        read = problem.network._targets if problem.network else lambda y, name: y
        self._samples, self._targets = [problem.X], [read(y, "y")]
        if validation is not None:
            X, labels = as_validation(validation)
            self._samples = list(problem.with_test_samples(X, VALIDATION_X))
            if not len(self._samples[1]):
                raise InputError(f"{VALIDATION_X} has no rows. Give some, or leave out validation.")
            self._targets.append(read(labels, VALIDATION_Y))
        self._starts: dict[int, Array] = {}
        self._losses: dict[str, list[Loss]] = {}

    @property
    def can_check(self) -> bool:
        """Whether the forecasts start where a real network does."""
        return self.network is not None and self.network is self._initial

    def require(self, recipe: Recipe) -> None:
        """Refuse a recipe that cannot be forecast, before any long work."""
        self.losses(recipe)
        if self.network is None and (recipe.optimizer != "sgd" or recipe.weight_decay):
            what = (
                "weight_decay" if recipe.optimizer == "sgd" else f"optimizer={recipe.optimizer!r}"
            )
            raise InputError(
                f"{what} acts on each weight, so its forecast needs a real network. Analyse "
                "model.build(input_shape, width, n_outputs), or give that network as initial."
            )

    def losses(self, recipe: Recipe) -> list[Loss]:
        if recipe.loss not in self._losses:
            given = self._network_outputs(self.network) if self.network else None
            n_rows = list(map(len, self._samples))
            k = None if given is None else given.shape[-1]
            self._losses[recipe.loss] = read_losses(recipe.loss, self._targets, n_rows, k)
        return self._losses[recipe.loss]

    def forecast(self, recipe: Recipe, steps: Array | None = None) -> tuple[History, float | None]:
        """Return the forecast at these steps, and the step at which it blew up, if it did."""
        self.require(recipe)
        losses, n = self.losses(recipe), self._problem.n
        start = self._start(losses[0].targets.shape[-1])
        decoupled = recipe.weight_decay and recipe.optimizer != "adam"
        decayed = self._decayed if decoupled else 0.0
        learner: LinearizedSGD
        if recipe.optimizer == "sgd":
            response = self._response(losses[0])
            learner = LinearizedSGD(recipe, response, start, n, decayed)
        else:
            network, own_decay = self._real_network, recipe.weight_decay * (not decoupled)
            key = network, fingerprint(losses[0], recipe.batch_size, recipe.eps, own_decay)
            kernel = self._keep(
                key, lambda: adam_kernel(network, self._samples, losses[0], recipe, self._kind)
            )
            response, learner = kernel.response, LinearizedAdam(recipe, kernel, start, n, decayed)
        steps = recorded_steps(recipe.steps) if steps is None else steps
        curves, stopped = follow(learner, recipe, losses, steps, "Forecast")
        return History(**curves, kernel=response.kind, probes=response.probes), stopped

    def check(
        self, recipe: Recipe, steps: Array, until: Callable[[Sequence[float]], bool]
    ) -> History:
        """Return the first real steps of a recipe, scored on the training rows alone."""
        network, losses = self._real_network, self.losses(recipe)[:1]
        first = self._network_outputs(network)[: self._problem.n]
        learner = RealLearner(network, recipe, self._samples[:1], [first])
        return History(**follow(learner, recipe, losses, steps, "Real steps", until)[0])

    @property
    def _real_network(self) -> Network:
        assert self.network is not None
        return self.network

    @cached_property
    def _decayed(self) -> Array:
        return weight_response(self._real_network, self._samples, self._real_network._parameters())

    @cached_property
    def _validation_key(self) -> str:
        return fingerprint(self._samples[1:])

    def _keep(self, key: Any, form: Callable[[], Kept]) -> Kept:
        key = key, self._kind, self._validation_key
        self._kept[key] = self._kept.pop(key) if key in self._kept else form()
        for old in list(self._kept)[:-_MAX_KEPT_KERNELS]:
            del self._kept[old]
        return self._kept[key]

    def _response(self, loss: Loss) -> Response:
        problem, model = self._problem, self._problem.model
        if isinstance(model, Network):
            key = loss.name == "cross_entropy"
            return self._keep(key, lambda: network_response(model, self._samples, loss, self._kind))
        # At infinite width the outputs are independent, so the mean kernel is exact.
        crosses = (problem.kernel._matrix(problem.X, Z) for Z in self._samples[1:])
        xp = namespace(problem.gram.matrix)
        return self._keep(None, lambda: Response(xp.hstack([problem.gram.matrix, *crosses])))

    def _network_outputs(self, network: Network) -> Array:
        if id(network) not in self._starts:
            parts = [network._outputs(network._samples(X, "X")) for X in self._samples]
            self._starts[id(network)] = np.concatenate(parts)[:, None]
        return self._starts[id(network)]

    def _start(self, k: int) -> Array:
        """Return f₀ on all the rows, with shape (rows, draws, k)."""
        initial, n_rows = self._initial, sum(map(len, self._samples))
        if isinstance(initial, Network):
            initial._require_outputs(k, "The analysed network")
            return self._network_outputs(initial)
        if initial is None or (isinstance(initial, Architecture) and initial.zero_output):
            return np.zeros((n_rows, 1, k))
        if isinstance(initial, Architecture):
            draws = np.random.default_rng(0).standard_normal((n_rows, _DRAWS // 2 * k))
            half = times(self._covariance_root, draws).reshape(n_rows, -1, k)
            return np.concatenate([half, -half], axis=1)
        if initial is self._problem.model:
            raise InputError(NO_INITIAL_OUTPUT)
        rows_of = "X" if len(self._samples) == 1 else "X with the validation rows after it"
        outputs = as_columns(as_targets(initial, "initial", n_rows, rows_of))
        if outputs.shape[1] != k:
            raise InputError(f"initial has {outputs.shape[1]} column(s), but y needs {k} outputs.")
        return outputs[:, None]

    @cached_property
    def _covariance_root(self) -> AnyArray:
        rows = concatenate(self._samples)
        what = f"Drawing the initial outputs of {len(rows):,} rows"
        (device := self._problem.device).require_memory(
            32 * len(rows) ** 2, what, 'Use fewer rows, or initial="zero".'
        )
        values, vectors = factorisations.eigen(
            self._initial._kernel_on("nngp", device)._matrix(rows), overwrite_a=True
        )
        # The symmetric root is unique, so the draws do not depend on the eigenvectors' signs.
        return (vectors * like(np.sqrt(values.clip(0)), vectors)) @ vectors.T
