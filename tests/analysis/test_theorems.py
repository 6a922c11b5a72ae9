"""The theorems' quantities, against the printed formulas worked by hand."""

import math

import numpy as np
import pytest

import tangentkit as tk
from tangentkit._analysis.theory.bounds import theorem_width

# Orthonormal rows have H* = I / 2.
X, y = np.eye(4), np.array([1.0, -1, 1, 1])


def test_the_width_is_the_larger_of_two_demands():
    assert theorem_width(10, 0.5, 2.0, 0.1) == pytest.approx(1e6 * 16 / 4 * 1e3)
    assert theorem_width(10, 0.5, 1e6, 0.1) == pytest.approx(400 * math.log(100))
    assert theorem_width(10, 0.0, 1.0) == theorem_width(10, 1e-200, 1e-200) == math.inf


@pytest.mark.parametrize("c", [1.0, 3.0])
def test_every_term_on_orthonormal_rows(c):
    u0 = np.array([0.5, 0, -1, 2])
    t = tk.analyze(tk.TwoLayer(init_std=0.25), X).theory(
        y, 100, delta=0.2, constant=c, learning_rate=1.0, step=3, initial=u0
    )
    residual = np.sqrt(np.mean((y - u0) ** 2))
    finite, sampling = c * 64 / (10 * 0.25 * 0.04), c * math.sqrt(math.log(40) / 4)
    expected = {
        "eq6": (1 / 8, c * 1.25, finite * 4, 0),
        "eq7": (2, c * 5, 0, sampling),
        "eq10": (residual / 8, 0, finite, 0),
        "eq11": (c * 2 * residual, 0, 0, sampling),
    }
    for name, values in expected.items():
        terms = getattr(t, name)
        assert (terms.leading, terms.initial, terms.width, terms.sampling) == pytest.approx(values)
        assert terms.total == pytest.approx(sum(values))
    assert t.theorem_width == pytest.approx(c * 4**6 * 16 * 16 * 125)
    assert t.theorem_learning_rate == pytest.approx(c / 32)
    assert t.theorem_steps == pytest.approx(c * 2 * math.log(20))
    assert (t.kappa_limit_eq6, t.kappa_limit_eq7) == pytest.approx((0.2 / c, 0.05 / c))
    assert sum(line.endswith(f"taken to be {c:g}.") for line in t.assumptions) == 9


def test_a_network_brings_its_width_and_start_but_not_its_kernel():
    network = tk.TwoLayer().build(4, 32, random_state=0)
    own = tk.analyze(network, X).theory(y)
    assert repr(own) == repr(tk.analyze(tk.TwoLayer(), X).theory(y, 32, initial=network))
    assert own.eq10.leading == pytest.approx(np.sqrt(np.mean((y - network.predict(X)) ** 2)))


def test_nothing_is_broken_when_every_hypothesis_is_met():
    assert tk.analyze(tk.TwoLayer(), X).theory(y, 10**9).broken == ()


def test_each_broken_hypothesis_is_named():
    rows = np.vstack([X[:2], 3 * X[0], 0 * X[0]])
    analysis = tk.analyze(tk.TwoLayer(zero_output=True), rows)
    t = analysis.theory(5 * y, 64, learning_rate=0.1)
    words = "2 row(s) are not", "(0, 2) are parallel", "is 5,", "width 64", "zero_output", "0.1"
    assert all(word in line for word, line in zip(words, t.broken, strict=True))
    assert t.assumptions[-6:] == t.broken
    singular = analysis.theory(y, 64, step=10)
    assert singular.theorem_width == singular.theorem_steps == singular.eq7.total == math.inf
    assert (singular.theorem_learning_rate, singular.eq6.leading) == pytest.approx((0, 1))


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (tk.MLP(), {}, "about tk.TwoLayer"),
        (tk.TwoLayer().ntk(), {}, "about tk.TwoLayer"),
        (tk.TwoLayer(), {"width": None}, "width is needed"),
        (tk.TwoLayer(), {"delta": 1}, "delta"),
        (tk.TwoLayer(), {"constant": 0}, "constant"),
        (tk.TwoLayer(), {"y": X}, "one output"),
    ],
)
def test_theory_refuses(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        tk.analyze(model, X).theory(**{"y": y, "width": 8, **arguments})


def test_the_polynomial_bound_is_the_formula_and_a_bound():
    terms = {"coefficients": [2, -1], "directions": [[3, 4], [0, -2]], "powers": [1, 4]}
    bound = tk.polynomial_bound(36, **terms)
    assert bound == pytest.approx(2 * 5 + 4 * 16)
    angles = np.linspace(0, 3, 36)
    rows = np.column_stack([np.cos(angles), np.sin(angles)])
    target = 2 * rows @ [3, 4] - (2 * rows[:, 1]) ** 4
    assert tk.analyze(tk.TwoLayer(), rows).complexity(target, initial="zero").value < bound
    assert tk.polynomial_bound(4, coefficients=1, directions=[-2], powers=1) == 6


@pytest.mark.parametrize("powers", [0, -2, 3, 2.5, [1, 2]])
def test_the_polynomial_bound_refuses_powers_that_it_does_not_cover(powers):
    with pytest.raises(ValueError, match="powers"):
        tk.polynomial_bound(4, coefficients=1, directions=[1, 0], powers=powers)


def test_the_rademacher_bound_is_the_formula():
    bound = tk.rademacher_bound(
        8, width=64, weight_movement=2, neuron_movement=0.25, init_std=0.5, delta=2 / math.e**2
    )
    assert bound == pytest.approx(0.5 * 1.5 + 2 + 0.5)
