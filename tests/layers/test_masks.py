import numpy as np
import pytest
from layers.more_stacks import model_of, samples_of
from layers.stacks import samples
from numpy.testing import assert_allclose

import tangentkit as tk
from tangentkit import layers as L

C, R, D = L.Conv(weight_std=1.3, bias_std=0.4), L.Cos(), L.Dense(1.2, 0.3)
MEAN = L.GlobalAvgPool()
MIDDLES = {
    "even window": [L.Conv(4, bias_std=0.5)],
    "valid": [L.Conv(2, 2, "valid", bias_std=0.5)],
    "transposed": [L.ConvTranspose(5, 2), R, L.ConvTranspose(3, 2, "valid", bias_std=0.5)],
    "transposed with gaps": [L.ConvTranspose(1, 2, "valid", bias_std=0.5)],
    "local": [L.ConvLocal(bias_std=0.5)],
    "pools": [L.AvgPool(2), L.SumPool(3, 1, "same"), L.AvgPool(2, 1, "same")],
    "edges": [L.AvgPool(3, 1, "same", count_padding=False), L.LayerNorm()],
    "branches": [L.Concat([L.AvgPool(2)], [L.Conv(2, 2, "valid")]), L.Dropout(0.2)],
    "softmax": [L.GlobalSelfAttention(1.1, 0.2, 2.0, True, 0.7, 1.5, True)],
    "no softmax": [L.GlobalSelfAttention(1.1, 0.2, 0.3, False)],
}


@pytest.mark.parametrize("name", MIDDLES)
@pytest.mark.parametrize("cut", [(5,), (3, 2)], ids=["sequence", "image"])
def test_a_masked_sample_has_the_kernel_of_the_cut_one(name, cut):
    model = tk.Sequential(C, R, MIDDLES[name], C, R, MEAN, D, spatial_axes=len(cut))
    X, real = samples((*(length + 2 for length in cut), 2), 3), np.s_[:, *map(slice, cut)]
    mask = np.zeros(X.shape[:-1], bool)
    mask[real], mask[2] = True, True
    X[~mask] = 1e300
    with (
        pytest.warns(tk.TangentkitWarning)
        if (name, cut) == ("even window", (3, 2))
        else np.errstate()
    ):
        expected = model.ntk()(X[real][:2])
    assert_allclose(model.ntk()(tk.Samples(X, mask))[:2, :2], expected, rtol=1e-12)
    if name not in ("local", "branches", "softmax", "even window"):  # Their draws vary by shape.
        long, short = (model.build(x.shape[1:], 5, random_state=0) for x in (X, X[real]))
        found = long.ntk()(tk.Samples(X, mask)[:2])
        assert_allclose(found, short.ntk()(X[real][:2]), rtol=1e-10)


def test_padding_may_come_first_where_no_layer_can_tell():
    model, S = model_of("masked-transformer"), samples_of("masked-transformer")
    assert_allclose(model.ntk()(tk.Samples(S.X[:, ::-1], S.mask[:, ::-1])), model.ntk()(S))


X, FIRST = samples((6, 2), 3), np.arange(6) < np.array([[6], [2], [4]])


@pytest.mark.parametrize(
    ("layers", "mask", "message"),
    [
        ([C, L.Flatten()], FIRST, r"layers\[1\], Flatten.*depend on the padding"),
        ([L.Conv(padding="circular"), MEAN], FIRST, r"layers\[0\].*depend on the padding"),
        ([D, L.Sum([L.Conv(3, 2)], [L.Conv(1, 2)]), MEAN], FIRST, r"branches\[0\].*the padding"),
        ([L.Conv(3, 1, "valid"), MEAN], FIRST, r"row 1 of X are too small.*layers\[0\]"),
        ([L.AvgPool(2), MEAN], FIRST[:, ::-1], "Row 1 of X has padding before"),
        ([MEAN], FIRST * [[1], [1], [0]], "Every position is masked in row 2"),
        ([MEAN], np.ones(X.shape), "The mask of X has shape"),
        ([], FIRST, "mask, which this model cannot use"),
    ],
)
def test_bad_masks_are_refused(layers, mask, message):
    model = tk.Sequential(layers, D, spatial_axes=1)
    for call in (model.ntk(), model.build(X.shape[1:], 3).predict):
        with pytest.raises(ValueError, match=message):
            call(tk.Samples(X, mask))


def test_estimators_standardise_each_channel_by_its_real_positions(tmp_path):
    model, y = tk.Sequential(C, R, MEAN, D, spatial_axes=1), np.arange(3.0)
    raw = np.where(FIRST[..., None], X * [1, 100] + 7, -1e9)
    tk.save(tk.NTKRegressor(model, alpha=0.1).fit(tk.Samples(raw, FIRST), y), tmp_path / "m.npz")
    plain = tk.Samples((X - X[FIRST].mean(axis=0)) / X[FIRST].std(axis=0), FIRST)
    K = model.ntk()(plain)
    system = np.block([[K + 0.1 * np.eye(3), np.ones((3, 1))], [np.ones((1, 3)), 0]])
    expected = np.c_[K, np.ones(3)] @ np.linalg.solve(system, [*y, 0])
    assert_allclose(tk.load(tmp_path / "m.npz").predict(tk.Samples(raw, FIRST)), expected)


GRAPH = tk.Sequential(L.Aggregate(), D, R, MEAN, D, spatial_axes=1)


@pytest.mark.parametrize(
    "judge",
    [
        lambda S, y: tk.NTKRegressor(GRAPH).fit(S, y).loo_score_,
        lambda S, y: tk.NTKRegressor(GRAPH, preprocess=None).fit(S, y).loo_score_,
        lambda S, y: tk.compare([GRAPH], S, y).ranking[0].score,
        lambda S, y: tk.analyze(GRAPH, S).posterior(y, S[:1]).alpha,
    ],
)
def test_copies_with_other_padding_are_left_out_together(judge):
    rng, twice = np.random.default_rng(0), np.r_[:12, :12]
    mask = np.tile([True, True, False], (12, 1))
    S = tk.Samples(rng.normal(size=(12, 3, 4)), mask, rng.normal(size=(12, 3, 3)))[twice]
    other, y = S.copy(), rng.normal(size=12)[twice]
    other.X[12:, 2] = other.adjacency[12:, 2] = other.adjacency[12:, :, 2] = 7
    assert_allclose(judge(other, y), judge(S, y))


def test_an_empty_sample_keeps_its_row_number_through_sorting_and_blocks(monkeypatch):
    monkeypatch.setattr("tangentkit._solvers.rows._BLOCK_BYTES", 1)
    model, y = tk.Sequential(D, MEAN, spatial_axes=1), np.arange(80.0)
    S = tk.Samples(samples((2, 2), 80), np.repeat(y[:, None] != 70, 2, axis=1))
    estimator = tk.NTKRegressor(model, alpha=0.1, preprocess=None)
    for call in (
        lambda: estimator.fit(S, y),
        lambda: estimator.fit(S[:5], y[:5]).predict(S),
        lambda: tk.compare([model], S, y),
    ):
        with pytest.raises(ValueError, match="masked in row 70 of X"):
            call()
