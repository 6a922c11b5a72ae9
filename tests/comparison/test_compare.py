import numpy as np
import pytest
from matplotlib.figure import Figure

import tangentkit as tk

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 4))
Y = np.sin(X[:, 0]) + X[:, 1] + 100
LABELS = np.array(["a", "b", "c"])[np.digitize(X[:, 0], [-0.5, 0.8])]
MODEL = tk.MLP(bias_std=0.5)


def refitted(X, Y, alpha):
    """Predict each row by ridge with an intercept, fitted without the row and its copies."""
    K, predictions = MODEL.ntk()(X), []
    for i, row in enumerate(X):
        kept = (row != X).any(axis=1)
        n = kept.sum()
        system = np.ones((n + 1, n + 1))
        system[:n, :n], system[n, n] = K[np.ix_(kept, kept)] + alpha * np.eye(n), 0
        solution = np.linalg.solve(system, np.concatenate([Y[kept], 0 * Y[:1]]))
        predictions.append(np.append(K[i, kept], 1) @ solution)
    return np.array(predictions)


def test_r2_is_that_of_refitting_without_a_row_and_its_copies():
    rows, y = np.vstack([X, X[:5]]), np.r_[Y, Y[:5] + 0.3]
    best = tk.compare([MODEL], rows, y).best
    error = np.mean((refitted(rows, y, best.alpha) - y) ** 2)
    assert best.score == pytest.approx(1 - error / y.var(), abs=1e-8)
    assert np.isfinite(best.complexity)


@pytest.mark.parametrize("alpha", [0, 30.0])
def test_accuracy_is_that_of_refitting(alpha):
    one_hot = (LABELS[:, None] == np.unique(LABELS)).astype(float)
    hits = refitted(X, one_hot, alpha).argmax(axis=1) == one_hot.argmax(axis=1)
    result = tk.compare([MODEL], X, LABELS, alpha=alpha)
    assert (result.metric, result.best.score) == ("accuracy", pytest.approx(hits.mean()))


def test_steps_and_complexity_follow_their_definitions():
    rows, y = np.vstack([X, X[:5]]), np.r_[Y, Y[:5]]
    best, H = tk.compare([MODEL], rows, y, loss=0.01).best, MODEL.ntk()(rows)
    residual, steps = (y - y.mean()) / y.std(), 0
    cost = residual @ np.linalg.pinv(H / np.diag(H).mean(), rcond=1e-12) @ residual
    assert best.complexity == pytest.approx(np.sqrt(2 * cost / len(y)))
    rate = 1 / np.linalg.eigvalsh(H)[-1]
    while np.mean(residual**2) > 0.01:
        residual, steps = residual - rate * H @ residual, steps + 1
    assert (best.steps, best.learning_rate) == (steps, pytest.approx(rate))


def test_there_is_no_winner_among_models_that_only_guess():
    noise = tk.compare([MODEL, tk.MLP()], X, np.random.default_rng(1).normal(size=30))
    assert (noise.beats_baseline, noise.best) == (False, noise.ranking[0])
    assert [line.split()[0] for line in repr(noise).splitlines()] == ["rank", "-", "-", "No"]
    assert tk.compare([MODEL], X, Y).beats_baseline


def test_a_kernels_scale_changes_no_measure():
    frame = tk.compare([tk.MLP(), tk.MLP(output_scale=1e3)], X, Y).to_frame()
    np.testing.assert_allclose(*frame[["score", "complexity", "steps"]].to_numpy(), rtol=1e-7)


def test_any_kind_of_model_is_ranked_shown_and_drawn():
    models = {"$linear": tk.MLP(hidden_layers=0), "nngp": MODEL.nngp()}
    models["real"] = MODEL.build(4, 256, random_state=0)
    result = tk.compare(models, X, np.abs(X[:, 0]))
    worst = result.ranking[-1]
    assert (worst.name, worst.complexity, worst.steps) == ("$linear", np.inf, np.inf)
    assert repr(result).splitlines()[-1].split()[-3:] == ["infinite", "never", "$linear"]
    ticks = result.plot(Figure().subplots()).get_yticklabels()
    assert [tick.get_text() for tick in ticks] == list(result.to_frame().index)


@pytest.mark.parametrize(
    ("models", "y", "message"),
    [
        ([], Y, "models is empty"),
        (MODEL, Y, "must be a list"),
        ([tk.MLP], Y, "Call it"),
        ({"conv": tk.ConvNet()}, Y, "conv: This model takes images"),
        ([MODEL], Y[:5], "30 rows"),
        ([MODEL], np.ones(30), "only one class"),
    ],
)
def test_bad_input_is_explained(models, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tk.compare(models, X, y)


@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e153])
def test_rows_whose_kernel_is_out_of_range_are_refused(scale):
    with pytest.raises(ValueError, match=r"The kernel (under|over)flows"):
        tk.compare([tk.MLP()], scale * X, X[:, 0])


def test_a_deeply_nested_list_is_refused_as_any_other_model():
    nested = []
    for _ in range(20_000):
        nested = [nested]
    with pytest.raises(TypeError, match="must be"):
        tk.compare([nested], X, Y)
