"""An analysis of `Samples`, against that of one array which gives the same kernel."""

import numpy as np
import pytest

import tangentkit as tk
from tangentkit._base.samples import read_samples

N, BUDGET = 300, 3e6
RNG = np.random.default_rng(0)
X, MASK = RNG.standard_normal((N + 5, 12)), RNG.random((N + 5, 12)) < 0.8
X[1], MASK[1] = X[0], ~MASK[0]  # These rows differ only in their masks.
ALL = tk.Samples(X, mask=MASK)
TRAIN, TEST, Y = ALL[:N], ALL[N:], RNG.standard_normal((N, 2))


class MaskedKernel(tk.Kernel):
    """A Gaussian kernel of the entries that the mask keeps."""

    def _samples(self, X, name):
        return read_samples(X, name, accepted=("mask",), allow_empty=True)

    def _prepare(self, X, dtype):
        return ((X.X * X.mask if isinstance(X, tk.Samples) else X).astype(dtype),)

    def _block(self, left, right, dtype):
        (a,), (b,) = left, right
        return np.exp((2 * a @ b.T - (a * a).sum(1)[:, None] - (b * b).sum(1)) / 10)

    def _diagonal(self, prepared):
        return np.ones(len(prepared[0]))


KERNEL = MaskedKernel()


@pytest.mark.parametrize("budget", [None, BUDGET])
def test_every_formula_reads_the_mask(budget):
    a = tk.analyze(KERNEL, TRAIN, max_bytes=budget)
    assert a.matrix_free == (budget is not None)
    H, cross = np.split(KERNEL(X * MASK, (X * MASK)[:N]), [N])
    rate, solution = 1 / np.linalg.eigvalsh(H)[-1], np.linalg.solve(H, Y)
    residual = np.linalg.matrix_power(np.eye(N) - rate * H, 20) @ Y

    assert a.lambda_max == pytest.approx(1 / rate)
    assert a.forecast(Y, rate, [20], "zero").mse == pytest.approx([np.mean(residual**2)])
    assert a.complexity(Y, "zero").value == pytest.approx(np.sqrt(2 * np.mean(Y * solution)))
    assert a.predict(Y, TEST, initial="zero").mean == pytest.approx(cross @ solution, abs=1e-6)
    posterior = a.posterior(Y, TEST, covariance=True)
    A = cross @ np.linalg.inv(H + posterior.alpha * np.eye(N))
    assert posterior.covariance == pytest.approx(KERNEL(TEST) - A @ cross.T, abs=1e-6)
    early = a.predict(Y, TEST, rate, 20, "zero").mean
    assert early == pytest.approx(cross @ np.linalg.solve(H, Y - residual), abs=1e-6)


@pytest.mark.parametrize("budget", [None, BUDGET])
def test_only_rows_that_agree_in_every_array_conflict(budget):
    a = tk.analyze(KERNEL, TRAIN[[*range(N - 1), 7]], max_bytes=budget)
    with pytest.warns(tk.LabelConflictWarning):
        assert a.complexity(Y, "zero").conflicting_rows.tolist() == [7, N - 1]


@pytest.mark.parametrize("budget", [None, BUDGET])
def test_later_changes_to_the_mask_do_not_reach_the_analysis(budget):
    samples = TRAIN.copy()
    a = tk.analyze(KERNEL, samples, max_bytes=budget)
    samples.mask[:] = False
    assert a.lambda_max == pytest.approx(np.linalg.eigvalsh(KERNEL(TRAIN))[-1])


def test_a_mask_too_large_to_copy_may_not_change():
    samples = tk.Samples(np.ones((N, 400)), mask=np.ones((N, 400), bool))
    a = tk.analyze(KERNEL, samples, max_bytes=BUDGET)
    samples.mask[5, 0] = False
    with pytest.raises(ValueError, match="X has changed"):
        _ = a.lambda_max


def test_the_checks_of_the_theorems_read_the_mask():
    plain, settings = X * MASK, {"sizes": [20], "draws": 2, "model": KERNEL, "random_state": 0}
    margin = tk.definiteness(KERNEL, plain[:N], plain[N:]).margin
    assert tk.definiteness(KERNEL, TRAIN, TEST).margin == pytest.approx(margin)
    values = tk.lambda_min_curve(plain, **settings).values
    assert tk.lambda_min_curve(ALL, **settings).values == pytest.approx(values)


def test_arrays_that_do_not_match_are_refused():
    with pytest.raises(ValueError, match="X_test is made of X, but X of X"):
        tk.analyze(KERNEL, TRAIN).predict(Y, TEST.X, initial="zero")
    with pytest.raises(ValueError, match="mask, which this model cannot use"):
        tk.analyze(tk.MLP(), TRAIN)
    assert tk.analyze(tk.MLP(), tk.Samples(X)).lambda_max == tk.analyze(tk.MLP(), X).lambda_max
