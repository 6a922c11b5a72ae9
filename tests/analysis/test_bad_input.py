import numpy as np
import pandas as pd
import pytest
from analysis.by_the_book import sphere

import tangentkit as tk

X = sphere(6, 3)
Y = X[:, 0]
A = tk.analyze(tk.MLP(), X)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tk.analyze(tk.MLP, X), TypeError, r"Call it: MLP\(\)"),
        (lambda: tk.analyze(tk.MLP().ntk, X), TypeError, r"Call it: ntk\(\)"),
        (lambda: tk.analyze(X, tk.MLP()), TypeError, "Give the model first"),
        (lambda: tk.analyze(X, tk.MLP()), TypeError, "model must be"),
        (lambda: tk.analyze(tk.MLP(), X[:0]), ValueError, "X has no rows"),
        (lambda: tk.analyze(tk.MLP(), [[1, 2], [3, np.nan]]), ValueError, "X .*NaN at row 1"),
        (lambda: A.complexity(Y[:5]), ValueError, "y has 5 rows but X has 6"),
        (lambda: A.complexity(Y * np.inf), ValueError, "y contains infinity at row 0"),
        (lambda: A.complexity(list("abcdef")), TypeError, "y must hold real numbers"),
        (lambda: A.complexity(Y, "zeros"), ValueError, "initial is 'zeros'"),
        (lambda: A.complexity(Y, None), TypeError, "initial must be"),
        (lambda: A.complexity(Y, X), ValueError, "initial has 3 column"),
        (lambda: A.complexity(X, tk.MLP().build(3, 4)), ValueError, "n_outputs=3"),
        (lambda: tk.analyze(tk.MLP().ntk(), X).complexity(Y), ValueError, "bare Kernel"),
        (lambda: A.forecast(Y, 0.01, 500), TypeError, r"range\(500\)"),
        (lambda: A.forecast(Y, -1, [1]), ValueError, "learning_rate must be"),
        (lambda: A.flow(Y, [1, -1]), ValueError, r"times\[1\]"),
        (lambda: A.predict(Y, X[:, :2]), ValueError, "X_test have shape"),
        (lambda: A.predict(Y, X, step=3), ValueError, "needs a learning_rate"),
        (lambda: A.predict(Y, X, 0.01, 3, time=1), ValueError, "not both"),
        (lambda: A.predict(Y, X, initial=Y), ValueError, "initial_test"),
        (lambda: A.predict(Y, X, alpha=-1), ValueError, "alpha must be finite"),
        (lambda: A.predict(Y, X, alpha=1e308), ValueError, "with any alpha"),
        (lambda: A.posterior(Y, X, "best"), ValueError, "alpha must be 'auto' or a number"),
        (lambda: A.posterior(Y, X, covariance="full"), TypeError, "covariance must be True"),
        (lambda: A.predict(Y, X, time=[1, -1]), ValueError, r"time\[1\]"),
        (lambda: A.predict(Y, X, time=[]), ValueError, "time must be a flat, non-empty"),
        (lambda: A.predict(Y, X, 0.01, [1, 2.5]), ValueError, r"step\[1\] is 2.5"),
        (lambda: A.regime(Y), TypeError, "width=4096"),
        (lambda: A.regime(Y, 10, tolerance=1e-200), ValueError, "tolerance=1e-200 overflows"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_prediction_that_overflows_says_why():
    with pytest.warns(tk.LearningRateWarning), pytest.raises(ValueError, match="past the limit"):
        A.predict(Y, X, learning_rate=10, step=10_000)


def test_too_many_rows_are_refused_with_the_size_and_another_way():
    a = tk.analyze(tk.MLP(), np.ones((3_000_000, 1), np.uint8))
    with pytest.raises(MemoryError, match=r"72 TB.*sample of the rows"):
        _ = a.lambda_min


def test_integers_give_the_answer_of_their_float_copy():
    pixels = np.random.default_rng(0).integers(0, 256, (10, 5), dtype=np.uint8)
    labels = pixels[:, 0] > 128
    expected = tk.analyze(tk.MLP(), pixels.astype(float)).complexity(labels.astype(float))
    assert tk.analyze(tk.MLP(), pixels).complexity(labels).value == expected.value


def test_reordered_columns_are_refused():
    frame = pd.DataFrame(X, columns=list("abc"))
    a = tk.analyze(tk.MLP(), frame)
    with pytest.raises(ValueError, match="another order"):
        a.predict(Y, frame[list("cab")])
    for same in (frame, X):
        np.testing.assert_allclose(a.predict(Y, same).mean, Y)
