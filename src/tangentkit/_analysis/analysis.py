"""`analyze`: everything that a kernel says about training on given inputs."""

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any, Literal

from numpy.typing import ArrayLike

from tangentkit._analysis import prediction
from tangentkit._analysis.complexity import Complexity, measure_complexity
from tangentkit._analysis.dynamics import Dynamics
from tangentkit._analysis.forecast import Flow, Forecast, training_curve
from tangentkit._analysis.laziness.check import train_and_measure
from tangentkit._analysis.laziness.result import Laziness
from tangentkit._analysis.prediction import Prediction
from tangentkit._analysis.problem import Initial, Model, Problem, Start, is_wrapped
from tangentkit._analysis.questions.influence import Influence, influence
from tangentkit._analysis.questions.learning_curve import LearningCurve, as_sizes, learning_curve
from tangentkit._analysis.questions.leave_one_out import LeaveOneOut, leave_one_out
from tangentkit._analysis.questions.refits import Refits
from tangentkit._analysis.questions.targets import TEXT, Task, read_targets
from tangentkit._analysis.recipes import selection
from tangentkit._analysis.recipes.simulator import Simulator
from tangentkit._analysis.recipes.sweep import Sweep
from tangentkit._analysis.regime.trial import try_regime
from tangentkit._analysis.regime.verdict import Regime, judge_regime
from tangentkit._analysis.ridge import choose_ridge
from tangentkit._analysis.spectrum import Spectrum, TopEigenvalues, label_spectrum
from tangentkit._analysis.theory.theorems import Theory, evaluate_theory
from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError, warn_if_unstable
from tangentkit._base.pickling import Picklable, State, without
from tangentkit._base.samples import Samples
from tangentkit._base.validation import (
    as_count,
    as_flag,
    as_list,
    as_positive,
    as_steps,
    as_times,
    shown,
)
from tangentkit._device.choice import DeviceLike, restored
from tangentkit._training.history import History, warn_of_divergence
from tangentkit._training.recipe import Recipe, as_recipe

_MAX_RECIPES = 10_000
_ONLY_THE_TOP = "products give only the largest eigenvalues, which are in top_eigenvalues(count)"
_EACH_ROW = "leaving rows out takes the diagonal of its inverse"


def analyze(
    model: Model,
    X: ArrayLike | Samples,
    *,
    max_bytes: float | None = None,
    device: DeviceLike = None,
) -> "Analysis":
    """Prepare to answer questions about training `model` on the rows of `X`.

    Nothing is computed until it is asked for, and what is factorised is kept.

    Parameters
    ----------
    model : Architecture, Network or Kernel
        An architecture stands for its infinitely wide networks. A network brings its own
        empirical kernel and initial output.
    X : array-like with one sample per row, or Samples
        Used as it is. The paper assumes rows of unit norm.
    max_bytes : float, optional
        The budget for working memory, by default half of what is free. If the kernel matrix and
        its factors do not fit, the analysis is `matrix_free`.
    device : str or torch.device, optional
        Where PyTorch forms and factorises the kernel, such as "cuda". By default that is the
        device of a kernel or a network, and otherwise the CPU, with no PyTorch.
    """
    return Analysis(model, X, max_bytes=max_bytes, device=device)


class Analysis(Picklable):
    """The result of `analyze`.

    In each method `y` has shape (n,) or (n, k), and `initial` says what the untrained output u(0)
    is: "model" for the model's own (random for an architecture, so that results are expectations
    over initialisations), "zero" for the older formulas that ignore it, a `Network`, or an array
    shaped like `y`.
    """

    def __init__(
        self,
        model: Model,
        X: ArrayLike | Samples,
        *,
        max_bytes: float | None = None,
        device: DeviceLike = None,
    ) -> None:
        budget = None if max_bytes is None else as_positive(max_bytes, "max_bytes")
        self._problem = Problem(model, X, budget, allow_matrix_free=True, device=device)
        self._recipe_kernels: dict[Any, Any] = {}

    def __repr__(self) -> str:
        way = ", matrix-free" if self.matrix_free else ""
        return f"Analysis({self._problem.model!r}, {self._problem.n:,} rows{way})"

    def _pack(self, attributes: State) -> State:
        problem = self._problem
        given = {"model": problem.model, "X": problem.X, "max_bytes": problem.max_bytes}
        found = {"columns": problem._columns, "matrix_free": self.matrix_free}
        found["device"] = problem.device.name
        return without(attributes, "_recipe_kernels") | {"_problem": given | found}

    def _unpack(self, state: State) -> None:
        kept = state["_problem"]
        given = kept["model"], kept["X"], kept["max_bytes"]
        problem = Problem(
            *given, allow_matrix_free=kept["matrix_free"], device=restored(kept.get("device"))
        )
        problem._columns = kept["columns"]
        super()._unpack(state | {"_problem": problem, "_recipe_kernels": {}})

    @property
    def matrix_free(self) -> bool:
        """Whether the matrix is too large, so that results come from its products, with errors."""
        return self._problem.workspace is not None

    @property
    def lambda_min(self) -> float:
        """The smallest eigenvalue of the kernel matrix, λ₀. It is 0 if rows repeat."""
        problem = self._problem.require_matrix(
            "lambda_min", "products only ever bound it from above"
        )
        return problem.gram.lambda_min

    @property
    def lambda_max(self) -> float:
        """The largest eigenvalue of the kernel matrix."""
        return self._problem.H.largest_eigenvalue().value

    @property
    def lambda_max_error(self) -> float:
        """How far a matrix-free `lambda_max` may be from the true one. Otherwise zero."""
        return self._problem.H.largest_eigenvalue().error if self.matrix_free else 0.0

    @property
    def max_learning_rate(self) -> float:
        """2 / λ_max, past which linearised training diverges. Half of it is a good choice.

        For a network with k outputs, λ_max is here that of the kernel between all of them, which
        is up to k times `lambda_max`.
        """
        lambda_max = self._problem.coupled_lambda_max
        return 2 / lambda_max if lambda_max else math.inf

    @property
    def eigenvalues(self) -> Array:
        """All eigenvalues, descending. Those that are only rounding are given as 0."""
        return self._problem.require_matrix("eigenvalues", _ONLY_THE_TOP).gram.eigenvalues

    def top_eigenvalues(self, count: int) -> TopEigenvalues:
        """Return the `count` largest eigenvalues, which need no matrix."""
        count = as_count(count, "count")
        if count > self._problem.n:
            raise InputError(f"count is {count}, but X has only {self._problem.n:,} rows.")
        values, error = self._problem.H.top_eigenvalues(count)
        return TopEigenvalues(values=values, error=error)

    def spectrum(self, y: ArrayLike) -> Spectrum:
        """Return how `y` spreads over the eigenvectors."""
        problem = self._problem.require_matrix("spectrum", _ONLY_THE_TOP)
        return label_spectrum(problem, problem.start(y, "zero"))

    def forecast(
        self,
        y: ArrayLike,
        learning_rate: float,
        steps: Iterable[int],
        initial: Initial = "model",
        *,
        exact: bool = False,
    ) -> Forecast:
        """Forecast full-batch gradient descent on ½ Σ (u − y)².

        Parameters
        ----------
        learning_rate : float
            A rate past `max_learning_rate` gets a `LearningRateWarning`.
        steps : sequence of int
            The steps to report. Step 0 is the untrained network.
        exact : bool
            Past 4,000 rows, the expectation over initialisations is estimated from random probes
            and comes with a standard error. `exact=True` pays for the eigenvectors instead.
        """
        start = self._problem.start(y, initial)
        points, exact = as_steps(steps), as_flag(exact, "exact")
        rate = as_positive(learning_rate, "learning_rate")
        curve = self._curve(start, Dynamics(rate), points, exact)
        warn_if_unstable(rate, self._problem.coupled_lambda_max)
        return Forecast(steps=points, learning_rate=rate, **curve)

    def flow(
        self,
        y: ArrayLike,
        times: Iterable[float],
        initial: Initial = "model",
        *,
        exact: bool = False,
    ) -> Flow:
        """Forecast gradient flow. Time is the learning rate times the number of steps."""
        start = self._problem.start(y, initial)
        points, exact = as_times(times), as_flag(exact, "exact")
        return Flow(times=points, **self._curve(start, Dynamics(), points, exact))

    def simulate(
        self,
        y: Any,
        recipe: Recipe,
        validation: tuple[Any, Any] | None = None,
        initial: Initial = "model",
        *,
        kernel: Literal["auto", "full", "mean"] = "auto",
    ) -> History:
        """Forecast training by a `Recipe`, on the same batches as `Network.train_with`.

        Adam and weight decay need a real network: the analysed one, or else `initial`. A forecast
        that blows up stops with a `DivergenceWarning`.

        Parameters
        ----------
        y : array-like
            Class numbers under cross-entropy, and otherwise of shape (n,) or (n, k).
        validation : (X, y), optional
            Rows that are scored at each recorded step, and never trained on.
        initial
            An architecture's own gives the mean over 32 random initial outputs. An array holds the
            outputs on the training rows, and then on any validation rows.
        kernel : "auto", "full" or "mean"
            For a real network: the kernel between all outputs, or their n × n mean. "auto" chooses
            by cost, and the result says which it used.
        """
        recipe = as_recipe(recipe)
        history, stopped = self._simulator(y, validation, initial, kernel).forecast(recipe)
        warn_of_divergence("The forecast", recipe, stopped)
        return history

    def sweep(
        self,
        y: Any,
        recipes: Iterable[Recipe],
        validation: tuple[Any, Any] | None = None,
        check_steps: int | Literal["auto"] = "auto",
        *,
        initial: Initial = "model",
        kernel: Literal["auto", "full", "mean"] = "auto",
    ) -> Sweep:
        """Forecast many recipes from one kernel, check the leading ones, and pick the best.

        The other arguments are those of `simulate`.

        Parameters
        ----------
        check_steps : int or "auto"
            How many real steps a check takes, or 0 for no checks. "auto" takes from 10 past the
            warm-up to two fifths of the recipe, if there is a real network to train.
        """
        if isinstance(recipes, Recipe) or not isinstance(recipes, Iterable):
            raise TypeError(f"recipes must be a list of Recipe, but is {shown(recipes)}.")
        listed = as_list(recipes, "recipes", _MAX_RECIPES)
        if not listed:
            raise InputError("recipes is empty. Give at least one Recipe.")
        listed = [as_recipe(each, f"recipes[{index}]") for index, each in enumerate(listed)]
        steps = None if check_steps == "auto" else as_count(check_steps, "check_steps", minimum=0)
        return selection.sweep(self._simulator(y, validation, initial, kernel), listed, steps)

    def _simulator(self, y: Any, validation: Any, initial: Initial, kernel: str) -> Simulator:
        problem = self._problem.require_matrix("A recipe's forecast", "each step reads its columns")
        return Simulator(problem, y, validation, initial, kernel, self._recipe_kernels)

    def complexity(self, y: ArrayLike, initial: Initial = "model") -> Complexity:
        """Measure how hard the labels are. Conflicting labels get a `LabelConflictWarning`."""
        start = self._problem.start(y, initial)
        self._problem.require_answerable(start, power=2)
        result = measure_complexity(self._problem, start)
        self._problem.warn_of_conflicts(
            result.conflicting_rows, result.mse_floor, "the complexity is infinite"
        )
        return result

    def predict(
        self,
        y: ArrayLike,
        X_test: ArrayLike | Samples,
        learning_rate: float | None = None,
        step: int | Iterable[int] | None = None,
        initial: Initial = "model",
        *,
        time: float | Iterable[float] | None = None,
        initial_test: ArrayLike | None = None,
        alpha: float | Literal["auto"] = 0.0,
        covariance: bool = False,
    ) -> Prediction:
        """Predict the outputs on `X_test` of the network trained on `y`.

        Parameters
        ----------
        learning_rate, step : float, and int or sequence of int, optional
            Stop after this many steps of gradient descent. By default training runs to the end.
            A sequence of steps gives the results a leading axis.
        time : float or sequence of float, optional
            Stop at this time of gradient flow instead.
        initial_test : array-like, optional
            The untrained outputs on `X_test`, which an array for `initial` needs beside it.
        alpha : float or "auto"
            The ridge in H + αI, which adds ½ α ‖θ − θ(0)‖² to the loss, and α to λ_max. "auto"
            takes the one with the least leave-one-out error at the end of training.
        covariance : bool
            Also return the covariance between the test rows.
        """
        problem = self._problem
        start = problem.start(y, initial)
        tests = problem.test_samples(X_test)
        untrained = prediction.untrained_outputs(start, tests, initial_test)
        stop = prediction.as_stop(learning_rate, step, time)
        ridge = choose_ridge(problem, start, alpha)
        if learning_rate is not None:
            warn_if_unstable(float(learning_rate), problem.coupled_lambda_max + ridge)
        return prediction.predict(problem, start, stop, tests, untrained, ridge, covariance)

    def posterior(
        self,
        y: ArrayLike,
        X_test: ArrayLike | Samples,
        alpha: float | Literal["auto"] = "auto",
        *,
        covariance: bool = False,
    ) -> Prediction:
        """Condition the Gaussian process with this kernel, and a mean of zero, on each column of y.

        The kernel of an architecture or a network is its NTK. For the Bayesian network's
        posterior, analyse `model.nngp()`.

        Parameters
        ----------
        alpha : float or "auto"
            The variance of the noise in `y`, which `std` leaves out. "auto" is as in `predict`.
        covariance : bool
            Also return the covariance between the test rows.
        """
        problem = self._problem
        start = replace(problem.start(y, "zero"), posterior=True)
        tests = problem.test_samples(X_test)
        zeros = prediction.untrained_outputs(start, tests, None)
        ridge = choose_ridge(problem, start, alpha)
        return prediction.predict(problem, start, None, tests, zeros, ridge, covariance)

    def leave_one_out(
        self, y: ArrayLike, alpha: float | Literal["auto"] = "auto", *, task: Task | None = None
    ) -> LeaveOneOut:
        """Predict each row from all the others, and rank the labels that are likeliest wrong.

        The predictor is the mean of `posterior`. It has no intercept, and a row's copies stay in.

        Parameters
        ----------
        alpha : float or "auto"
            The ridge in H + αI. "auto" has the least squared leave-one-out error.
        task : "classification" or "regression", optional
            By default a 1-D `y` of integers, booleans or text means classes, fitted as one-hot.
        """
        problem = self._problem.require_matrix("leave_one_out", _EACH_ROW)
        return leave_one_out(Refits(problem, read_targets(problem, y, task), alpha))

    def influence(
        self,
        y: ArrayLike,
        X_test: ArrayLike | Samples,
        alpha: float | Literal["auto"] = "auto",
        *,
        task: Task | None = None,
    ) -> Influence:
        """Return how much each training row adds to each prediction on `X_test`.

        The arguments are those of `leave_one_out`, but by default only text means classes. For
        class numbers, pass `task="classification"`.
        """
        problem = self._problem.require_matrix("influence", _EACH_ROW)
        targets, tests = read_targets(problem, y, task, TEXT), problem.test_samples(X_test)
        return influence(Refits(problem, targets, alpha), tests)

    def learning_curve(
        self,
        y: ArrayLike,
        sizes: Iterable[int] | None = None,
        alpha: float | Literal["auto"] = "auto",
        *,
        task: Task | None = None,
    ) -> LearningCurve:
        """Measure the error with fewer training rows, and extrapolate it to more.

        The other arguments are those of `leave_one_out`.

        Parameters
        ----------
        sizes : sequence of int, optional
            Numbers of rows. By default they double, from an eighth of those at hand to eight times
            as many. Past sixteen times, a warning says that the answer is a guess.
        """
        problem = self._problem.require_matrix("learning_curve", _EACH_ROW)
        targets, wanted = read_targets(problem, y, task), as_sizes(sizes, problem.n)
        return learning_curve(Refits(problem, targets, alpha), wanted)

    def regime(
        self,
        y: ArrayLike,
        width: int | None = None,
        tolerance: float = 0.05,
        *,
        steps: int | None = None,
        learning_rate: float | None = None,
    ) -> Regime:
        """Say whether a real network of this width follows the kernel, and what width would.

        Parameters
        ----------
        width : int
            It may be left out when a network was analysed. That network is judged as one draw of
            its architecture. A wrapped module has neither, so a copy of it is trained instead, on
            four rows in five, with the defaults of `laziness`.
        tolerance : float
            The root-mean-square gap allowed between real and forecast predictions on unseen rows,
            over the root mean square of `y`.
        steps : int, optional
            Judge training that stops after this many steps. By default it runs to the end, which
            on ill-conditioned data takes far longer, and a far wider network, than is practical.
        learning_rate : float, optional
            The rate of those steps. The default is 1 / λ_max.
        """
        rate = None if learning_rate is None else as_positive(learning_rate, "learning_rate")
        tolerance = as_positive(tolerance, "tolerance")
        judge = try_regime if is_wrapped(self._problem.model) else judge_regime
        problem = self._problem.require_matrix("regime", "it solves with parts of the matrix")
        return judge(problem, y, width, tolerance, steps, rate)

    def laziness(
        self, y: ArrayLike, *, learning_rate: float | None = None, steps: int | None = None
    ) -> Laziness:
        """Train a copy of the network by gradient descent, and measure how far its kernel moves.

        Parameters
        ----------
        learning_rate : float, optional
            By default 1 / λ_max, quartered up to four times while the loss overshoots its start.
        steps : int, optional
            By default, from 100 to 2,000: enough to remove 90% of the real or the forecast loss.
        """
        problem = self._problem.require_matrix(
            "laziness", "it compares the matrix before and after training"
        )
        return train_and_measure(problem, y, learning_rate, steps)[0]

    def theory(
        self,
        y: ArrayLike,
        width: int | None = None,
        *,
        delta: float = 0.1,
        constant: float = 1.0,
        learning_rate: float | None = None,
        step: int = 0,
        initial: Initial = "model",
    ) -> Theory:
        """Evaluate what the paper's theorems about `TwoLayer` demand and promise, for one output.

        Parameters
        ----------
        width : int
            It may be left out when a network was analysed, or is given as `initial`.
        delta : float
            The probability of failure that the theorems are allowed.
        constant : float
            The value assumed for every constant that they hide in O(·) and Ω(·).
        learning_rate, step : float and int
            Where to evaluate eq. 6 and 10. The rate is Theorem 2.1's by default.
        """
        problem = self._problem.require_matrix("theory", "the theorems rest on λ_min")
        return evaluate_theory(problem, y, width, delta, constant, learning_rate, step, initial)

    def _subset(self, rows: Array) -> "Analysis":
        part = copy(self)
        part._recipe_kernels = {}
        part._problem = self._problem.subset(rows)
        return part

    def _curve(self, start: Start, dynamics: Dynamics, times: Array, exact: bool) -> dict[str, Any]:
        problem = self._problem
        if exact and start.random:
            problem.require_matrix("exact=True", "the exact expectation takes every eigenvector")
        problem.require_answerable(start, power=2, time=dynamics.time_at(times.max()))
        return training_curve(problem, start, dynamics, times, exact)
