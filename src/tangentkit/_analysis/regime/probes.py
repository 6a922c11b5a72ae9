"""What decides the regime, measured on a few narrow random networks that are never trained.

A real network's kernel is H + δH. To first order that moves its prediction at x by
(δH(x, X) − A δH) T r₀, with A = H(x, X) T. The variance of this falls as 1 / width, so a narrow
network shows it for every width. Rows of X take turns to stand in for the unseen x.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

from tangentkit._analysis.cost import affordable_rows, multiply_adds
from tangentkit._analysis.dynamics import Dynamics, Stop
from tangentkit._analysis.gram.dense import DenseGram
from tangentkit._analysis.prediction import stopped_early
from tangentkit._base.arrays import Array, root_mean_square
from tangentkit._base.namespace import to_numpy
from tangentkit._base.samples import arrays_of
from tangentkit._layers import stack
from tangentkit._layers.dense import affine_layers, own_widths
from tangentkit._layers.inputs import is_spatial
from tangentkit._linalg.psd_matrix import PSDMatrix
from tangentkit._linalg.quadrature import Functions, SpectralSum
from tangentkit._models.architecture import Architecture
from tangentkit._training.trainer import Trainer

_PROBE_WIDTH, _PROBE_CHANNELS = 128, 32
# With convolutions, the work allowed for one pass through a probe, and for the sample's NNGP.
_MULTIPLY_ADDS, _COVARIANCES = 6e8, 1e9
MIN_IMAGES = 32
MIN_ROWS, _FEW_ROWS, MAX_ROWS = 6, 100, 320
MAX_LAYERS = 32
_FOLDS, _PROBES_IF_FEW_ROWS = 8, 4
# Rows closer than this fraction of the median distance are copies of one another.
_COPIES = 0.03
# A step of this length changes the outputs linearly, and by far more than rounding.
_STEP_LENGTH = 1e-7
# About what the probes find for noise / (H(x, x) B²) on few rows, for each hidden layer.
_TYPICAL_NOISE = 0.15


@dataclass(frozen=True, kw_only=True)
class Facts:
    """All that the rule knows of an architecture, beyond its kernels and its random networks."""

    model: Architecture
    hidden_layers: int
    moving_layers: int
    readout_trains: bool
    weight_size: float
    output_scale: float
    spatial: bool

    @property
    def probe_width(self) -> int:
        return _PROBE_CHANNELS if self.spatial else _PROBE_WIDTH

    @property
    def kappa(self) -> float:
        return self.weight_size * self.output_scale


def facts_of(model: Architecture) -> Facts:
    *hidden, readout = dense = affine_layers(model._layers())
    return Facts(
        model=model,
        hidden_layers=len(hidden),
        moving_layers=sum(layer._trainable for layer in hidden),
        readout_trains=readout._trainable,
        weight_size=dense[0]._init_std,
        output_scale=getattr(model, "output_scale", 1.0),
        spatial=is_spatial(model._layers()),
    )


@dataclass(frozen=True)
class Schedule:
    """Training for `steps` at a rate of `relative_rate` / λ_max, on whichever rows it is given."""

    steps: int
    relative_rate: float

    def stop(self, H: DenseGram) -> Stop:
        return Stop(Dynamics(self.relative_rate / (H.lambda_max or 1.0)), self.steps)

    def movement(self, H: DenseGram, form: Callable[[Functions], SpectralSum]) -> float:
        """Return B² for the residual whose quadratic `form` this is."""
        dynamics, unit = self.stop(H).dynamics, H.lambda_max or 1.0

        def f(eigenvalues: Array) -> Array:
            return unit * dynamics.movement(eigenvalues, np.array([self.steps]))

        return float(form(f).mean.integrate(f)[0]) / unit


@dataclass(frozen=True)
class Reading:
    """What fitting one part of r₀ = y − u(0) does. Each field is quadratic in it.

    Attributes
    ----------
    noise : float
        The width times the mean squared gap on unseen rows.
    change : float
        The mean square of what training adds to a prediction there.
    kink : float
        The root mean square of A (α |α| H(x, x)^1.5) there, with α = T r₀. Each row pushes its own
        ReLUs across their kinks in proportion to its α, and this is how that reaches other rows.
    movement : float
        B², the squared distance that the weights go.
    """

    noise: float
    change: float
    kink: float
    movement: float


_NOTHING = Reading(0.0, 0.0, 0.0, 0.0)


def read_probes(
    H: DenseGram, facts: Facts, y: Array, schedule: Schedule | None
) -> tuple[Reading, Reading]:
    """Return the readings for the (n, k) labels, and for the random initial output."""
    if facts.hidden_layers == 0:  # A linear model has no width, and is its kernel exactly.
        return _NOTHING, _NOTHING
    rng = np.random.default_rng(0)
    movements = [_label_movement(H, y, schedule), 0.0]
    rows = rng.permutation(H.n)[: _probed_rows(facts, H.X.shape[1:])]
    sample = H.subset(rows)
    if not facts.model.zero_output:
        movements[1] = y.shape[1] * _initial_movement(sample, H.n, schedule)
    groups, probed = _groups_of_copies(sample), [_NOTHING, _NOTHING]
    distinct = int(groups.max()) + 1
    if distinct >= MIN_ROWS and facts.hidden_layers <= MAX_LAYERS:
        means = np.mean(list(_measure(sample, groups, facts, y[rows], schedule, rng)), axis=0)
        probed = [Reading(*mean) for mean in means.tolist()]
    more_rows = H.n / (sample.n * (1 - 1 / _FOLDS))
    n_labels = y.size * max(distinct, 1) / sample.n
    labels, initial = (
        _on_all_rows(reading, movement, more_rows)
        if reading.change
        else _typical(sample, facts, n_labels, movement)
        for reading, movement in zip(probed, movements, strict=True)
    )
    return labels, initial


def _probed_rows(facts: Facts, shape: tuple[int, ...]) -> int:
    if not facts.spatial:
        return MAX_ROWS
    for_networks = _MULTIPLY_ADDS / max(multiply_adds(facts.model, shape, facts.probe_width), 1)
    for_kernel = affordable_rows(facts.model, shape, _COVARIANCES)
    return max(int(min(for_networks, for_kernel, MAX_ROWS)), MIN_IMAGES)


def _groups_of_copies(sample: DenseGram) -> Array:
    """Number the distinct rows, since a row is not unseen while a copy of it is trained on.

    Rows that the network cannot see, such as zeros, stand in for nothing and get −1.
    """
    arrays = arrays_of(sample.X).values()
    distances = pdist(np.hstack([array.reshape(sample.n, -1) for array in arrays]))
    near = _COPIES * np.median(distances[distances > 0]) if distances.any() else 0.0
    first_copy = (squareform(distances) <= near).argmax(axis=1)
    visible, groups = sample.diagonal > 0, np.full(sample.n, -1)
    groups[visible] = np.unique(first_copy[visible], return_inverse=True)[1]
    return groups


def _on_all_rows(probed: Reading, movement: float, more_rows: float) -> Reading:
    """The probes saw fewer rows than training will. Noise grows as B², and kink as B² / n."""
    growth = movement / probed.movement
    return Reading(probed.noise * growth, probed.change, probed.kink * growth / more_rows, movement)


def _label_movement(H: DenseGram, y: Array, schedule: Schedule | None) -> float:
    if schedule is None:
        return H.inverse.quadratic_form(y)
    return schedule.movement(H, partial(H.quadratic_form, y))


def _initial_movement(sample: DenseGram, n: int, schedule: Schedule | None) -> float:
    """Return one output's B² for u(0) on `n` rows. Past the sample, its growth is carried on."""

    def exactly(H: DenseGram) -> float:
        if schedule is None:
            return max(H.inverse_trace, 0.0)
        return schedule.movement(H, partial(H.trace, exact=True))

    whole = exactly(sample)
    if n == sample.n:
        return whole
    half = exactly(sample.subset(slice(None, None, 2)))
    doubling = min(max(whole / half, 1.0), 2.0) if half else 2.0
    return float(whole * doubling ** math.log2(n / sample.n))


def _typical(sample: DenseGram, facts: Facts, n_labels: float, movement: float) -> Reading:
    """Stand in for the probes where no row can be spared or reached, or a narrow network dies."""
    entries = sample.diagonal
    diagonal = float(entries.sum()) / max(int(np.count_nonzero(entries)), 1)
    noise = _TYPICAL_NOISE * facts.hidden_layers * diagonal * movement
    each = movement / n_labels
    return Reading(noise, diagonal * each, math.sqrt(diagonal) * each, movement)


def _measure(
    sample: DenseGram,
    groups: Array,
    facts: Facts,
    y: Array,
    schedule: Schedule | None,
    rng: np.random.Generator,
) -> Iterator[list[list[float]]]:
    """Yield each probe's readings, as lists."""
    values, vectors = PSDMatrix(to_numpy(sample.covariance)).eigen
    # The symmetric root is unique, so the draws do not depend on the eigenvectors' signs.
    root = (vectors * np.sqrt(values)) @ vectors.T * (not facts.model.zero_output)
    step_length, model = _STEP_LENGTH * facts.weight_size, _narrowed(facts.model, facts.probe_width)
    for index in range(_FOLDS):
        unseen = (groups >= 0) & (groups % _FOLDS == index % (groups.max() + 1))
        fold = _Fold(sample, unseen, schedule)
        for _ in range(_PROBES_IF_FEW_ROWS if sample.n <= _FEW_ROWS and not facts.spatial else 1):
            network = model.build(sample.X.shape[1:], facts.probe_width, y.shape[1], rng)
            probe, initial = network._trainer(sample.X), root @ rng.standard_normal(y.shape)
            yield [fold.read(probe, facts.probe_width, part, step_length) for part in (y, initial)]


def _narrowed(model: Any, width: int) -> Architecture:
    """Scale the layers' own widths, so that the narrowest has this one."""
    if not (own := own_widths(model._layers())):
        return model

    def scaled(layer: Any) -> Any:
        given = getattr(layer, "width", None)
        return layer._with(width=max(given * width // min(own), 1)) if given else layer

    return replace(model, layers=stack.mapped(model.layers, scaled))


class _Fold:
    """The limiting kernel's forecast for the `unseen` rows, from the others."""

    def __init__(self, sample: DenseGram, unseen: Array, schedule: Schedule | None) -> None:
        H = sample.subset(~unseen)
        self._unseen, self._matrix = unseen, to_numpy(H.matrix)
        self._cross = to_numpy(sample.matrix[np.ix_(unseen, ~unseen)])
        self._training = H.solver() if schedule is None else stopped_early(H, schedule.stop(H))

    def read(
        self, probe: Trainer[Any], width: int, residual: Array, step_length: float
    ) -> list[float]:
        """Return the fields of a `Reading`."""
        seen, coefficients = ~self._unseen, np.zeros(residual.shape)
        coefficients[seen] = self._training(residual[seen])
        fitted, change = self._matrix @ coefficients[seen], self._cross @ coefficients[seen]
        movement = float(np.vdot(coefficients[seen], fitted))
        if movement <= 0:
            return list(astuple(_NOTHING))
        product = _kernel_times(probe, coefficients, step_length / math.sqrt(movement))
        # A kernel's overall size changes no fit, and in a narrow deep network it varies widely.
        size = float(np.vdot(coefficients, product)) / movement
        product /= size if size > 0 else 1.0
        gap = product[self._unseen] - change - self._cross @ self._training(product[seen] - fitted)
        noise = width * root_mean_square(gap) ** 2
        return [noise, root_mean_square(change) ** 2, self._kink(coefficients[seen]), movement]

    def _kink(self, coefficients: Array) -> float:
        diagonal = np.diagonal(self._matrix)[:, None]
        sizes = np.linalg.norm(coefficients * np.sqrt(diagonal), axis=1, keepdims=True)
        return root_mean_square(self._cross @ self._training(sizes * coefficients * diagonal))


def _kernel_times(probe: Trainer[Any], coefficients: Array, rate: float) -> Array:
    """Return J Jᵀ `coefficients`. Unlike `ntk()`, this keeps the terms that mix outputs."""
    before = probe.outputs.copy()
    probe.step(rate * coefficients)
    return (probe.outputs - before) / rate
