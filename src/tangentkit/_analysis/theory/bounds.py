"""The formulas in the paper's theorems that need no kernel matrix."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tangentkit._base.errors import InputError
from tangentkit._base.validation import as_count, as_positive, as_real_array


def theorem_width(n: int, lambda_min: float, kappa: float, delta: float = 0.1) -> float:
    """Return the width that Theorem 2.1 demands, with its hidden constant set to 1."""
    if lambda_min <= 0:
        return math.inf
    # Products overflow to infinity, where powers would raise.
    ratio = n / lambda_min
    root = ratio * ratio * n / kappa / delta
    return max(root * root / delta, ratio * ratio * math.log(n / delta))


def polynomial_bound(
    n: int, *, coefficients: ArrayLike, directions: ArrayLike, powers: ArrayLike
) -> float:
    """Return Proposition 3's bound on the complexity of a polynomial, `6 Σ p |α| ‖β‖ᵖ / √n`.

    It bounds `complexity(...).value` for `TwoLayer` on any `n` rows of unit length, when
    y − u(0) = Σ α (β · x)ᵖ. A random u(0) is no polynomial, so this describes labels y only under
    `zero_output=True` or `initial="zero"`.

    Parameters
    ----------
    coefficients, directions, powers : array-like of shapes (terms,), (terms, d) and (terms,)
        The α, β and p of each term. Each power is 1 or a positive even number. A single term may
        be given as a number, a vector and a number.
    """
    rows = as_count(n, "n")
    alphas = np.atleast_1d(as_real_array(coefficients, "coefficients")).astype(np.float64)
    betas = np.atleast_2d(as_real_array(directions, "directions")).astype(np.float64)
    degrees = np.atleast_1d(as_real_array(powers, "powers")).astype(np.float64)
    if not (alphas.shape == degrees.shape == betas.shape[:-1] and betas.ndim == 2 and betas.size):
        raise InputError(
            "coefficients, directions and powers must have shapes (terms,), (terms, d) and "
            f"(terms,), but have {alphas.shape}, {betas.shape} and {degrees.shape}."
        )
    if len(bad := np.flatnonzero((degrees < 1) | ((degrees != 1) & (degrees % 2 != 0)))):
        raise InputError(
            f"powers[{bad[0]}] is {degrees[bad[0]]:g}, but the bound covers only the powers 1, 2, "
            "4, 6 and so on. Measure other targets with analyze(...).complexity(y)."
        )
    used = alphas != 0
    with np.errstate(over="ignore"):
        lengths = np.hypot.reduce(betas[used], axis=1, initial=0.0)
        sizes = degrees[used] * np.abs(alphas[used]) * lengths ** degrees[used]
        return 6 * float(sizes.sum()) / math.sqrt(rows)


def rademacher_bound(
    n: int,
    *,
    width: int,
    weight_movement: float,
    neuron_movement: float,
    init_std: float = 1.0,
    delta: float = 0.1,
) -> float:
    """Return Lemma A.13's bound on the Rademacher complexity of networks near their start.

    It holds for `TwoLayer` on `n` rows of at most unit length, with probability 1 − `delta` over
    the initialisation. It has no hidden constant.

    Parameters
    ----------
    weight_movement, neuron_movement : float
        The lemma's B and R: the most that all the weights, and that any one neuron's, may move.
    """
    rows, neurons = as_count(n, "n"), as_count(width, "width")
    total = as_positive(weight_movement, "weight_movement", or_zero=True)
    each = as_positive(neuron_movement, "neuron_movement", or_zero=True)
    kappa = as_positive(init_std, "init_std")
    confidence = 2 * math.log(2 / as_failure_probability(delta))
    linear = total / math.sqrt(2 * rows) * (1 + (confidence / neurons) ** 0.25)
    return linear + 2 * each * each * math.sqrt(neurons) / kappa + each * math.sqrt(confidence)


def as_failure_probability(delta: float) -> float:
    probability = as_positive(delta, "delta")
    if probability >= 1:
        raise InputError(f"delta is a probability of failure, so must be below 1, but is {delta}.")
    return probability
