"""The experiments on the spectrum and on generalisation."""

import math

import numpy as np
import pandas as pd
import pytest

from tangentkit._paper.images import Images, on_sphere
from tangentkit._paper.spectral import generalisation, polynomials, rademacher, smallest_eigenvalue

N = np.array([10, 100, 1000])


def verdicts(judge, **columns):
    return {ruling.verdict for ruling in judge(pd.DataFrame(columns)).values()}


@pytest.fixture(scope="module")
def images():
    """Two classes in separate clusters, and a third too rare to balance."""
    classes = np.repeat([0, 1, 2], [50, 50, 1])
    X = np.random.default_rng(0).standard_normal((101, 5)) + 6 * np.eye(5)[classes]
    return Images("clusters", X, classes)


@pytest.mark.parametrize(("mean", "verdict"), [(1 / N, "holds"), (N / 1e4, "fails")])
def test_figure_1(mean, verdict):
    table = pd.DataFrame({"images": "a", "n": N, "mean": mean, "min": 0, "max": 1})
    both_batches = pd.concat([table, table.assign(mean=3 * mean)])
    ruling = smallest_eigenvalue.judge_figure(both_batches)["figure-1"]
    assert ruling.verdict == verdict
    assert ruling.figures["mean_lambda_min[a][100]"] == pytest.approx(2 * mean[1])


@pytest.mark.parametrize(
    ("value", "verdict"), [(0.5, "loose"), (N**0.5, "holds"), (N, "fails"), (0.0, "fails")]
)
def test_proposition_1(value, verdict):
    assert verdicts(smallest_eigenvalue.judge_growth, n=N, lambda_min=value) == {verdict}


@pytest.mark.parametrize(("value", "verdict"), [(0.1, "loose"), (0.9, "holds"), (1.5, "fails")])
def test_the_explicit_bounds(value, verdict):
    columns = {"n": N, "bound": 1.0, "complexity": value}
    assert verdicts(polynomials.judge, **columns, power=[1, 2, 3], scaled=1.0) == {verdict}
    assert verdicts(rademacher.judge_gap, **columns, gap=value) == {verdict}
    assert verdicts(rademacher.judge_class, **columns, width=N, leading=1.0) == {verdict}


def test_any_width_can_break_lemma_a_13():
    columns = {"width": N, "bound": 1.0, "leading": 1.0, "complexity": [2, 0.9, 0.9]}
    assert verdicts(rademacher.judge_class, **columns) == {"fails"}


@pytest.mark.parametrize(
    ("loss", "needed", "original", "revised"),
    [
        (0.1, 1e12, "loose", "untestable"),
        (0.1, 10, "loose", "loose"),
        (0.9, 10, "holds", "holds"),
        (N, 10, "fails", "fails"),
    ],
)
def test_the_generalisation_claims(loss, needed, original, revised):
    ones = dict.fromkeys(["original", "revised", "eq7", "eq11"], 1.0)
    table = pd.DataFrame({"n": N, "width": 64, "theorem_width": needed, **ones})
    rulings = generalisation.judge(table.assign(clipped_loss=loss, squared_loss=loss))
    assert [ruling.verdict for ruling in rulings.values()] == [original, revised, revised]


def test_figure_trial_leaves_out_a_rare_class(images):
    rows = smallest_eigenvalue.figure_trial(images, draws=2, batch=0)
    assert [row["n"] for row in rows] == [10, 20, 50, 100]
    assert 0 < rows[0]["min"] < rows[0]["mean"] < rows[0]["max"] < 0.5
    assert rows[-1]["min"] == pytest.approx(rows[-1]["max"])


def test_orthonormal_rows_give_a_half():
    assert smallest_eigenvalue.growth_trial("orthonormal", 5, 0)["lambda_min"] == pytest.approx(0.5)


def test_a_linear_target_nears_its_norm_in_the_kernel_space():
    linear = polynomials.polynomial_trial(100, 0)[0]
    # The linear part of this kernel is x · z / 4, so yᵀH⁻¹y rises to 4.
    assert 0.98 * math.sqrt(8) < linear["scaled"] < math.sqrt(8)
    assert linear["bound"] == pytest.approx(0.6)


def test_separate_clusters_are_learnt(images):
    row = generalisation.generalisation_trial(images, n=10, width=128, seed=0)
    assert row["training_mse"] < 1e-3
    assert row["squared_loss"] < row["clipped_loss"] < 0.3


def test_the_gap_and_the_complexity_fall_with_the_sample(images):
    first, *_, last = rademacher.gap_trial(images, 0)
    assert 0 < last["gap"] < first["gap"]
    expected = math.sqrt(first["n"] / last["n"])
    assert last["complexity"] / first["complexity"] == pytest.approx(expected, rel=0.25)


def test_the_search_finds_the_linearised_supremum_and_keeps_to_the_class():
    rng, width = np.random.default_rng(0), 4096
    X, signs = on_sphere(5, 3, rng), np.array([1.0, -1, 1, 1, -1])
    weights, outer = rng.standard_normal((width, 3)), rng.choice([-1.0, 1.0], width) / 64
    active = (X @ weights.T >= 0).astype(float)
    supremum = math.sqrt(signs @ (X @ X.T * (active @ active.T) / width) @ signs)
    assert rademacher.largest_gain(X, weights, outer, signs, 1) == pytest.approx(supremum, 0.01)
    assert rademacher.largest_gain(X, weights, outer, signs, 1e-6) <= 5 * 64 * 1e-6
    row = rademacher.class_trial(1024, 20, 0)
    assert row["complexity"] == pytest.approx(row["leading"], rel=0.1)
