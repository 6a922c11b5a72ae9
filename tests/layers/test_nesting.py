"""Input that is nested too deeply, or never ends, is refused."""

import copy
import itertools
import pickle
from functools import reduce

import numpy as np
import pytest
from commands.running import refusal

import tangentkit as tk
from tangentkit.layers import Dense, LeakyRelu, Residual

X = np.eye(3)


def nested(wrap, depth, core=None):
    return reduce(lambda inner, _: wrap(inner), range(depth), Dense() if core is None else core)


def test_the_deepest_residual_can_be_used_copied_and_saved(tmp_path):
    deepest = nested(lambda inner: Residual(inner, Dense()), 100)
    model = tk.Sequential(Dense(), deepest, Dense())
    # Each Residual adds the variance of its input once more.
    np.testing.assert_allclose(model.nngp()(X), 101 * X / 3, atol=1e-12)
    assert copy.deepcopy(model) == pickle.loads(pickle.dumps(model)) == model
    assert model.build(3, 4).ntk()(X).shape == (3, 3)
    tk.save(tk.NTKRegressor(model).fit(X, X[0]), tmp_path / "m")
    assert tk.load(tmp_path / "m").model_ == model
    with pytest.raises(ValueError, match="nested too deeply: the limit is 100"):
        tk.Sequential(Dense(), Residual(deepest), Dense())


def test_lists_are_spliced_up_to_a_limit():
    assert tk.Sequential(nested(lambda inner: [inner], 1000)) == tk.Sequential(Dense())
    cycle = []
    cycle.append(cycle)
    for layers in nested(lambda inner: [inner], 1001), cycle:
        with pytest.raises(ValueError, match="nested too deeply"):
            tk.Sequential(layers)


def test_a_stack_cannot_double_for_ever():
    with pytest.raises(ValueError, match="too many layers"):
        nested(lambda inner: Residual([inner] * 200), 60)
    with pytest.raises(ValueError, match="too many layers"):
        tk.Sequential(nested(lambda inner: [inner] * 2000, 600, core=[]))


@pytest.mark.parametrize(
    "call",
    [
        Dense,
        LeakyRelu,
        lambda deep: tk.MLP(hidden_layers=deep),
        lambda deep: tk.MLP(activation=deep),
        lambda deep: tk.MLP(zero_output=deep),
        lambda deep: tk.Sequential({"layers": deep}),
        lambda deep: tk.MLP().ntk()(deep),
    ],
)
def test_a_deep_argument_is_described_without_recursion(call):
    with pytest.raises((TypeError, ValueError), match=r"must|choices|not a layer|ragged"):
        call(nested(lambda inner: [inner], 20_000))


@pytest.mark.parametrize(
    "expression",
    ["Residual(" * 150 + "Dense()" + ")" * 150, "[" * 3000 + "]" * 3000, "-" * 9000 + "1"],
    ids=["residuals", "lists", "signs"],
)
def test_a_deep_expression_is_refused(expression):
    assert "nested" in refusal("report", "--model", f"Sequential({expression})")


def test_an_endless_iterator_is_refused():
    with pytest.raises(ValueError, match=r"steps has too many.*10,000,000"):
        tk.analyze(tk.MLP(), X).forecast(X[0], 0.1, itertools.repeat(1))
    with pytest.raises(ValueError, match=r"models has too many.*10,000"):
        tk.compare(itertools.repeat(tk.MLP()), X, X[0])
