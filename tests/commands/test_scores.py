"""The scores that `fit` and `predict` print, against scikit-learn's on the same predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands.running import refusal, run
from sklearn.metrics import confusion_matrix, log_loss, r2_score, roc_auc_score

import tangentkit as tk

QUICK = "--model", "mlp", "--bias-std", 1


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def said(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def fit(table, *options):
    table.to_csv("train.csv", index=False)
    return said("fit", "train.csv", *QUICK, *options)


def predict(table, *options):
    table.to_csv("new.csv", index=False)
    return said("predict", "model.npz", "new.csv", *options)


def by_hand():
    return tk.NTKRegressor(tk.MLP(bias_std=1))


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    who, day = np.divmod(np.arange(96), 6)
    y = day / 2 + rng.normal(size=16)[who] + rng.normal(0, 0.1, 96)
    x = rng.normal(size=96)
    return pd.DataFrame({"who": [f"P{k}" for k in who], "day": day, "x": x, "y": y}).round(3)


def loans(seed, n=400, strength=1.0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 2)).round(3), columns=["rate", "noise"])
    bad = rng.logistic(size=n) + strength * table.rate > 2.8
    return table.assign(y=np.where(bad, "bad", "good"))


def test_groups_are_left_out_and_are_no_feature(visits):
    output = fit(visits, "--group", "WHO")
    expected = by_hand().fit(visits[["day", "x"]], visits.y, groups=visits.who)
    assert f"Leave-one-group-out R²: {expected.loo_score_:.3f}" in output
    assert "Warning" not in output
    assert "This file" not in predict(visits[["day", "x"]])


@pytest.mark.parametrize("name", ["who", "Patient", "Lamb"])
def test_a_score_that_leans_on_a_group_is_flagged(visits, name):
    who = visits.pop("who")
    visits.insert(0, name, who if name == "who" else who + "z")
    assert f"add --group '{name}'" in fit(visits)


def test_a_panel_in_the_order_of_its_days_is_flagged(visits):
    assert "add --group 'who'" in fit(visits.assign(who=visits.who + "z").sort_values("day"))


def test_a_group_that_does_not_matter_is_not_flagged(visits):
    assert "Warning" not in fit(visits.assign(y=visits.day + visits.x))


@pytest.mark.parametrize("spell", [int, "2024-{:02}".format, "2024-03-{:02}".format])
def test_the_latest_rows_are_scored_and_then_all_are_fitted(visits, spell):
    table = visits.assign(when=(visits.day + 1).map(spell)).sample(frac=1, random_state=0)
    output = fit(table, "--time", "when", "--drop", "when", "--drop", "who")
    early, late = table[table.day < 5], table[table.day == 5]
    guesses = by_hand().fit(early[["day", "x"]], early.y).predict(late)
    assert f"Latest rows' R²: {r2_score(late.y, guesses):.3f}, on 16 rows" in output
    assert len(tk.load("model.npz").held_out_rows_) == 96


@pytest.mark.parametrize("layout", ["%m.%Y", "%m/%Y", "%b %Y", "%B-%Y", "%Y %b", "%Y%m%d"])
def test_months_are_ordered_by_their_year_first(visits, layout):
    months = pd.date_range("2019-01-01", periods=96, freq="MS")
    table = pd.DataFrame({"when": months.strftime(layout), "x": visits.x, "y": visits.y})
    guesses = by_hand().fit(table[["x"]][:77], table.y[:77]).predict(table[77:])
    output = fit(table, "--time", "when", "--drop", "when")
    assert f"R²: {r2_score(table.y[77:], guesses):.3f}, on 19 rows" in output


def test_a_test_file_is_scored_as_predict_scores_it(visits):
    new = visits[72:].assign(y=visits.y.where(visits.index != 73))
    new.to_csv("test.csv", index=False)
    output = fit(visits[:72], "--test", "test.csv", "--group", "who", "--time", "day")
    again = predict(new)
    found = pd.read_csv("predictions.csv").assign(y=new.y.to_numpy()).dropna()
    held = found.y.between(found.lower, found.upper).mean()
    for text in (output, again):
        assert f"R²: {r2_score(found.y, found.prediction):.3f}, on 23 rows" in text
        assert f"intervals hold {held:.1%}" in text
        assert "no target: 1 line (3)" in text
    assert "Latest rows' R²" in output
    assert "Leave-one-group-out R²" in output
    assert "was not scored" in predict(new.assign(y="to do"))


def test_a_rare_class_is_judged_by_its_ranking():
    output, new = fit(loans(0)), loans(1)
    assert "say little" not in output
    assert "--class-weight balanced" in output
    scored, found = predict(new), pd.read_csv("predictions.csv")
    lines = [
        f"Log loss: {log_loss(new.y, found.probability_good):.3f}",
        f"against {log_loss(new.y, np.full(400, np.mean(new.y == 'good'))):.3f}",
        f"AUC: {roc_auc_score(new.y, found.probability_good):.3f}",
    ]
    assert all(line in scored for line in lines)
    balanced = fit(loans(0), "--class-weight", "balanced", "--test", "new.csv")
    assert all(line in balanced for line in lines)
    missed, caught = confusion_matrix(new.y, tk.load("model.npz").predict(new))[0][::-1]
    assert f"bad {caught} {missed} " in balanced
    assert caught > 10 + ((found.prediction == "bad") & (new.y == "bad")).sum()
    assert "say little" in fit(loans(0, strength=0))


def test_unknown_classes_count_as_wrong_and_many_are_not_tabled():
    x = np.arange(120) % 12
    table = pd.DataFrame({"x": x + np.sin(np.arange(120)), "y": [f"c{k}" for k in x]})
    assert "Most often confused" in fit(table)
    new = table[:20].assign(y=["other", None, *table.y[2:20].str.upper()])
    output = predict(new)
    right = (pd.read_csv("predictions.csv").prediction == table.y[:20])[2:].sum()
    assert f"accuracy: {right / 19:.1%}, on 19 rows" in output
    assert "never had ('other')" in output


def test_arrays_are_scored_by_the_labels_beside_them():
    images = np.random.default_rng(0).normal(size=(40, 3, 3))
    y = (images.sum(axis=(1, 2)) > 0).astype(int)
    np.savez("train.npz", X=images[:30], y=y[:30])
    np.savez("test.npz", x_test=images[30:], y_test=y[30:])
    output = said("fit", "train.npz", *QUICK, "--test", "test.npz")
    assert f"Test accuracy: {tk.load('model.npz').score(images[30:], y[30:]):.1%}" in output
    assert "holds images" in refusal("fit", "train.npz", "--group", 0)


def test_columns_that_matter(visits):
    output = fit(visits.assign(y=3 * visits.x + visits.day / visits.day.std()), "--drop", "who")
    share, name = output.split("Columns that matter ")[1].split()[:2]
    assert name == "x"
    assert int(share[:-1]) == pytest.approx(90, abs=5)


def test_kept_columns_stay_as_written_and_in_step(visits):
    fit(visits, "--drop", "who")
    text = "id,day,x,=sum,prediction,y\n007,1,0.50,=A1,a,1\n,,,,,\n1e3,2,-1,-3,NA,9\n"
    Path("new.csv").write_text(text)
    keep = [part for name in ("ID", "x", "=sum", "prediction") for part in ("--keep", name)]
    assert "on 2 rows" in said("predict", "model.npz", "new.csv", *keep)
    assert [line.split(",")[:4] for line in Path("predictions.csv").read_text().splitlines()] == [
        ["id", "x", "'=sum", "prediction (2)"],
        ["007", "0.50", "'=A1", "a"],
        ["", "", "", ""],
        ["1e3", "-1", "-3", "NA"],
    ]
    assert "--keep 'di' is not a column" in refusal("predict", "model.npz", "new.csv", "--keep=di")


def test_wild_targets_are_named(visits):
    visits.loc[[7, 20], "y"] = 3000, -999
    output = fit(visits, "--drop", "who")
    assert "3000 on line 9 and -999 on line 22" in output
    assert "say little" not in output


def test_units_are_read_in_training_and_held_to_afterwards(visits):
    table = visits[["x", "day", "y"]]
    worded = table.assign(x=table.x.map("{} kg".format), y=table.y.map("{}°C".format))
    expected = by_hand().fit(table[["x", "day"]], table.y)
    assert f"R²: {expected.loo_score_:.3f}" in fit(worded)
    for new in (table, worded):
        assert f"R²: {expected.score(table, table.y):.3f}" in predict(new)
        np.testing.assert_allclose(tk.load("model.npz").predict(new), expected.predict(table))
    Path("new.csv").write_text("x,day\n3 lb,1\n")
    assert "'3 lb' on line 2, but in training" in refusal("predict", "model.npz", "new.csv")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"who": ["P1", "p1"] * 48}, "--group who", "only one group"),
        ({"who": [None, *range(95)]}, "--group who", "empty on 1 line (2)"),
        ({}, "--group y --target y", "is the target"),
        ({}, "--group hwo", "--group 'hwo' is not a column"),
        ({}, "--time who", "no order in time"),
        ({"day": ["01022024", "31012024"] * 48}, "--time day", "dates with the year last"),
        ({"day": None}, "--time day", "too few different times"),
        ({"day": 1}, "--time day", "too few different times"),
        ({"y": ["a"] * 5 * 16 + ["b"] * 16, "day": range(96)}, "--time day", "one class"),
        ({}, "--test bare.csv", "lacks the target, 'y'"),
        ({}, "--test bare.csv --out bare.csv", "would overwrite"),
        ({}, "--class-weight balanced", "is for classes"),
        ({"y": ["2 lb", *(f"{k} kg" for k in range(95))]}, "", "'2 lb' on line 2 and '0 kg'"),
    ],
)
def test_mistakes(visits, change, options, message):
    visits.drop(columns="y").to_csv("bare.csv", index=False)
    visits.assign(**change).to_csv("train.csv", index=False)
    assert message in refusal("fit", "train.csv", *options.split())
    assert not Path("model.npz").exists()


def test_mixed_currencies_are_named(visits):
    assert "'x' mixes $ and ¥" in fit(visits.assign(x=[f"{'$¥'[k % 2]}{k}" for k in range(96)]))


def test_a_class_of_one_row_is_named_and_not_offered_weights(visits):
    y = np.where(visits.x > 0, "high", "low")
    y[3] = "hihg"
    output = fit(visits.assign(y=y), "--drop", "who")
    assert "misspelling: 'hihg' on line 5" in output
    assert "--class-weight" not in output


def test_scoring_the_training_rows_is_pointed_out(visits):
    visits[48:].assign(y=[9999, *visits.y[49:]]).to_csv("test.csv", index=False)
    output = fit(visits[:72], "--drop", "who", "--test", "test.csv")
    assert "50% of these rows have the same features as a training row" in output
    assert "Warning: --test test.csv: 1 target is far" in output
    assert "100% of these rows" in predict(visits[:72])
    assert "training row" not in predict(visits[72:])


def test_kept_numbers_need_no_apostrophe(visits):
    fit(visits, "--drop", "who")
    predict(visits[:4].assign(id=["-5%", "-1,234.5", "-5%+A1", "-1,A1"]), "--keep", "id")
    assert pd.read_csv("predictions.csv").id.tolist() == ["-5%", "-1,234.5", "'-5%+A1", "'-1,A1"]
