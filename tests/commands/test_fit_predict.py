import pickle

import numpy as np
import pandas as pd
import pytest
from commands.running import refusal, run
from sklearn.datasets import load_digits

import tangentkit as tk


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    size, shop = rng.normal(size=60).round(3), rng.choice(["01", "1a", "x y"], 60)
    price = (size + (shop == "01") + rng.normal(0, 0.4, 60)).round(2)
    return pd.DataFrame(
        {"size": size, "price": price, "shop": shop, "age": rng.integers(9, 80, 60)}
    )


def succeed(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def fit(table, *options, header=True):
    table.to_csv("train.csv", index=False, header=header)
    return succeed("fit", "train.csv", *options)


def predict(data, *options, header=True, model="model.npz"):
    if isinstance(data, pd.DataFrame):
        data.to_csv("new.csv", index=False, header=header)
        data = "new.csv"
    succeed("predict", model, data, *options)
    return pd.read_csv("predictions.csv")


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), rtol=1e-6)


def test_the_commands_give_what_the_estimator_gives(table):
    said = fit(table, "--target", " PRICE")
    X = table.drop(columns="price")
    estimator = tk.NTKRegressor().fit(X, table.price)
    assert f"Leave-one-out R²: {estimator.loo_score_:.3f}" in said
    assert "shop category (3 categories)" in said
    interval = estimator.predict_interval(X, 0.5)
    expected = pd.DataFrame({key: vars(interval)[key] for key in ("prediction", "lower", "upper")})
    assert_same(predict(table, "--coverage", 0.5), expected)
    tk.save(estimator, "python.model")
    assert_same(predict(table, "--coverage", 0.5, model="python.model"), expected)


def test_new_rows_may_be_laid_out_in_any_way(table):
    fit(table, "--target", "price")
    expected, X = predict(table), table.drop(columns="price")
    recased = X.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}").assign(more="x")
    for other in (X, recased, table.assign(price=np.nan), table.assign(price="to do")):
        assert_same(predict(other), expected)
    for other in (table, X):
        assert_same(predict(other, header=False), expected)
    for row in table.drop_duplicates("shop").index:
        assert_same(predict(X.loc[[row]]), expected.loc[[row]])
        assert_same(predict(X.loc[[row]], header=False), expected.loc[[row]])
    X.to_csv("other.csv.gz", sep=";", decimal=",", encoding="utf-16")
    assert_same(predict("other.csv.gz"), expected)
    odd = pd.DataFrame({"size": [None, 1], "shop": ["unseen", None], "age": ["?", None]})
    assert np.isfinite(predict(odd).to_numpy()).sum() == 6
    assert "in 'shop' ('unseen')." in run("predict", "model.npz", "new.csv").stderr


def test_a_file_with_no_header(table):
    fit(table, "--target", 1, "--drop", 3, header=False)
    expected = predict(table, header=False)
    for other in (table, table.drop(columns="price"), table[["size", "shop"]]):
        assert_same(predict(other, header=False), expected)
        assert_same(predict(other[:1], header=False), expected[:1])
        assert_same(predict(other), expected)
    table.assign(more=1).to_csv("wide.csv", index=False, header=False)
    assert "has 5 columns" in refusal("predict", "model.npz", "wide.csv")
    assert_same(predict("wide.csv", "--drop", 4), expected)


def test_a_first_row_of_unseen_words_is_not_lost():
    words = pd.DataFrame(np.random.default_rng(0).choice(["a", "b", "c"], (40, 3)))
    fit(words, "--no-header", header=False)
    assert len(predict(pd.DataFrame([["p", "q"], ["a", "b"]]), header=False)) == 2


def test_sparse_rows_may_omit_the_last_features(tmp_path):
    rows = np.random.default_rng(0).normal(size=(30, 3))
    lines = [f"{np.sign(a + b):+.0f} 1:{a} 2:{b} 3:{c}\n" for a, b, c in rows]
    (tmp_path / "train").write_text("".join(lines))
    (tmp_path / "new").write_text("1 1:0.5\n-1 2:-2\n")
    succeed("fit", "train")
    dense = pd.DataFrame([[0.5, 0, 0], [0, -2, 0]])
    assert_same(predict("new"), predict(dense, header=False))
    estimator = tk.NTKRegressor().fit(rows, rows[:, :2])
    tk.save(estimator, "model.npz")
    found = predict("new")[["prediction_0", "prediction_1"]]
    np.testing.assert_allclose(found, estimator.predict(dense.to_numpy()))


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (["1", "0"], ["1", "0"]),
        (["007", "120"], ["007", "120"]),
        (["-1.50", "+2.0"], ["-1.50", "+2.0"]),
        (["TRUE", "FALSE"], ["TRUE", "FALSE"]),
        (["a", "A"], ["a", "A"]),
        (["+", "-"], ["+", "-"]),
        (["=1+1", "@x;-y"], ["'=1+1", "'@x;'-y"]),
    ],
)
def test_labels_come_back_as_written_but_never_as_formulas(table, labels, written):
    kind = np.where(table["size"] > 0, *labels).astype(object)
    kind[[3, 5]] = None
    assert "no target: 2 lines (5 and 7)" in fit(table.assign(kind=kind))
    found = predict(pd.DataFrame({"size": [1.5, -1.5], "price": [2, -1], "shop": "01", "age": 40}))
    np.testing.assert_allclose(found.iloc[:, 1:].sum(axis=1), 1)
    assert pd.read_csv("predictions.csv", dtype=str).prediction.tolist() == written


def test_other_spellings_of_a_class_are_merged(table):
    kind = np.where(table["size"] > 0, "big one", "small").astype(object)
    kind[:3] = ["Big  One", " SMALL", "small "]
    said = fit(table.assign(kind=kind))
    assert "'SMALL' as 'small'" in said
    assert tk.load("model.npz").classes_.tolist() == ["big one", "small"]
    assert f"'{pd.Series(kind).mode()[0]}' scores" in said


def test_padded_numbers_are_classes(table):
    assert "one of 3 classes" in fit(table.assign(code=np.tile(["007", "120", "900"], 20)))


def test_images():
    digits = load_digits()
    np.savez("train.npz", X=digits.images[:300].astype(np.uint8), y=digits.target[:300])
    assert "A random 200 of the 300" in succeed("fit", "train.npz", "--max-rows", 200)
    new = digits.images[300:340]
    np.save("new.npy", new)
    expected = predict("new.npy")
    assert np.mean(expected.prediction == digits.target[300:340]) > 0.8
    assert_same(predict(pd.DataFrame(new.reshape(40, 64)), header=False), expected)
    np.savez("both.npz", x_train=new[:3], x_test=new)
    assert_same(predict("both.npz", "--array", "x_test"), expected)
    np.save("one.npy", new[0])
    assert_same(predict("one.npy"), expected[:1])
    np.save("wrong.npy", new.reshape(40, 4, 16))
    assert "images of 8 × 8" in refusal("predict", "model.npz", "wrong.npy")


def test_an_architecture_and_a_ridge_can_be_given(table):
    fit(table, "--target", "price", "--hidden-layers", 4, "--alpha", 0.5)
    estimator = tk.load("model.npz")
    assert (estimator.model_, estimator.alpha_) == (tk.MLP(hidden_layers=4), 0.5)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, ["--target", "prise"], "nearest is 'price'"),
        (lambda t: t[:1], [], "1 row with a target"),
        (lambda t: t.assign(y=None), [], "0 rows with a target"),
        (lambda t: t.assign(y="same"), [], "only one class"),
        (lambda t: t, ["--target", "shop", "--task", "regression"], "needs numbers"),
        (
            lambda t: t[["price"]].assign(id=range(60), c=1),
            ["--target", "price"],
            "nothing to learn",
        ),
        (lambda t: t, ["--out", "./train.csv"], "would overwrite"),
        (lambda t: t, ["--out", "train.csv/model"], "is a file"),
    ],
)
def test_mistakes_in_fitting(table, change, options, message, tmp_path):
    change(table).to_csv("train.csv", index=False)
    assert message in refusal("fit", "train.csv", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["train.csv"]


def test_mistakes_in_predicting(table, tmp_path):
    fit(table, "--target", "shop")
    table.rename(columns={"age": "aged"}).to_csv("renamed.csv", index=False)
    table.assign(age=table.shop + "z").to_csv("words.csv", index=False)
    table[:0].to_csv("header.csv", index=False)
    (tmp_path / "link").symlink_to("model.npz")
    for arguments, message in [
        (["model.npz", "renamed.csv"], "uses: 'age'. The nearest is 'aged'"),
        (["model.npz", "words.csv"], "only words"),
        (["model.npz", "header.csv"], "no rows"),
        (["train.csv", "model.npz"], "not a saved model"),
        (["model.npz", "train.csv", "--out", "link"], "would overwrite"),
        (["model.npz", "train.csv", "--out", "train.csv"], "would overwrite"),
        (["model.npz", "train.csv", "--coverage", 90], "between 0 and 1"),
        (["model.npz", "train.csv", "--coverage", 0.9], "is for regression"),
    ]:
        assert message in refusal("predict", *arguments)
    assert not (tmp_path / "predictions.csv").exists()


def test_a_model_keeps_its_layout_until_it_is_fitted_again(table, tmp_path):
    fit(table.assign(price=np.where(table.price > 0, "007", "08")), "--target", 1, header=False)
    estimator = pickle.loads(pickle.dumps(tk.load("model.npz")))
    tk.save(estimator, "again.npz")
    assert (tmp_path / "again.npz").read_bytes() == (tmp_path / "model.npz").read_bytes()
    tk.save(estimator.fit(table[["age"]], table.shop), "again.npz")
    assert "probability_x y" in predict(table, model="again.npz")


@pytest.mark.parametrize(
    ("text", "sizes", "said"),
    [
        ("size,age\n1,\n,\n2,\nNA,NA\n3,\n", [1, None, 2, None, 3], "missing: 1 line (3)"),
        ('size,age\n,\n1,\n"",""\n2,\n', [None, 1, None, 2], "missing: 2 lines (2"),
        ("size,age\n1,\n\n2,\n,\n\n", [1, 2], "no prediction: 2 lines (3"),
        ("size\n1\n\n2\nNA\n3\n\n", [1, None, 2, None, 3], "missing: 1 line (3)"),
        ('size\n""\n1\n""\n', [None, 1, None], "missing: 2 lines (2"),
    ],
)
@pytest.mark.filterwarnings("ignore:Every value is missing in 'age'")
def test_empty_rows_never_put_predictions_out_of_step(table, tmp_path, text, sizes, said):
    columns = text.split()[0].split(",")
    estimator = tk.NTKRegressor(tk.MLP()).fit(table[columns], table.price)
    tk.save(estimator, "model.npz")
    (tmp_path / "new.csv").write_text(text)
    assert said in succeed("predict", "model.npz", "new.csv")
    expected = estimator.predict(pd.DataFrame({"size": sizes}).reindex(columns=columns))
    np.testing.assert_allclose(pd.read_csv("predictions.csv").prediction, expected)


def test_few_distinct_rows_are_not_called_useless():
    said = fit(
        pd.DataFrame([[0, 0, "n"], [0, 1, "y"], [1, 0, "y"], [1, 1, "n"]] * 9).add_prefix("c")
    )
    assert "only 4 distinct rows" in said
    assert "just one copy left out, it is 100.0%" in said
    assert "say little" not in said
