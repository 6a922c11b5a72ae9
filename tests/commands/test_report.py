import os
import pty
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from commands.running import refusal, run, strict_json

import tangentkit as tk
from tangentkit._report.check import _affordable

QUICK = "--width", 256, "--steps", 20


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 4)) * [1, 10, 100, 0.1] + 5, columns=list("abcd"))
    return frame.assign(kind=np.where(frame.a > 5, "yes", "no"))


@pytest.fixture
def saved(tmp_path):
    def save(frame):
        frame.to_csv(tmp_path / "data.csv", index=False)
        return tmp_path / "data.csv"

    return save


@pytest.fixture
def report(tmp_path):
    def make(*arguments):
        result = run("report", *QUICK, *arguments, "--out", tmp_path / "out")
        assert result.exit_code == 0, result.output
        page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
        return strict_json(tmp_path / "out/report.json"), page

    return make


def two_layer_kernels(X):
    X = X / np.linalg.norm(X, axis=1, keepdims=True)
    cosine = np.clip(X @ X.T, -1, 1)
    np.fill_diagonal(cosine, 1)
    angle = np.arccos(cosine)
    H = cosine * (np.pi - angle) / (2 * np.pi)
    return H, H + np.sin(angle) / (2 * np.pi)


def test_figures_match_the_formulas_on_a_standardised_table(table, saved, report):
    record, _ = report(saved(table), "--target", "kind")
    X = table[list("abcd")].to_numpy()
    H, K = two_layer_kernels((X - X.mean(0)) / X.std(0))
    y = np.where(table.kind == "yes", 1.0, -1.0)
    cost = y @ np.linalg.solve(H, y)
    assert (record["n_samples"], record["n_features"]) == (60, 4)
    assert [record["lambda_min"], record["lambda_max"]] == pytest.approx(
        np.linalg.eigvalsh(H)[[0, -1]]
    )
    complexity = record["complexity"]
    assert complexity["original"] == pytest.approx(np.sqrt(2 * cost / 60))
    revised = np.sqrt(2 * (cost + np.trace(np.linalg.solve(H, K))) / 60)
    assert complexity["revised"] == pytest.approx(revised)
    assert complexity["random_labels"] > 1.5 * complexity["original"]
    assert record["predictor"]["metric"] == "accuracy"
    assert record["predictor"]["score"] > 0.8


def test_pixels_are_not_standardised(tmp_path, report):
    rng = np.random.default_rng(1)
    images = rng.integers(0, 256, (30, 6, 6), dtype=np.uint8)
    np.savez(tmp_path / "images.npz", X=images, y=np.arange(30) % 3)
    record, _ = report(tmp_path / "images.npz")
    H, _ = two_layer_kernels(images.reshape(30, -1).astype(float))
    assert record["lambda_min"] == pytest.approx(np.linalg.eigvalsh(H)[0])
    assert record["n_features"] == 36
    assert record["classes"] == ["0", "1", "2"]


def test_a_wide_network_confirms_the_forecast_with_its_initial_output(report):
    record, _ = report("--classes", "3,8", "--max-rows", 40, "--width", 16384, "--steps", 200)
    check = record["check"]
    assert check["width"] == 16384
    assert check["forecast_error"] < 0.02 < check["forecast_error_without_initial_output"]
    assert check["own_kernel_forecast_error"] < 0.02
    assert check["weight_movement"] == pytest.approx(check["forecast_weight_movement"], rel=0.05)
    assert 1 / 3 < check["prediction_gap"] / check["expected_prediction_gap"] < 3
    assert record["regime"]["recommended_width"] < 1e7 < record["regime"]["theorem_width"]
    assert record["n_samples"] == 40
    assert any("sample of 40 of the 357" in note for note in record["preprocessing"])
    assert "317 rows" in record["predictor"]["method"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--kappa", 30, "--width", 64], "rough sample"),
        (["--kappa", 0.01, "--width", 4096], "moving kernel"),
    ],
)
def test_a_rough_sample_is_told_from_a_moving_kernel(table, saved, report, options, cause):
    record, _ = report(saved(table), *options)
    *_, check, regime = record["findings"]
    assert f"mostly that of a {cause}" in check
    assert cause in regime
    assert record["regime"]["cause"] == cause.replace(" ", "-")


def test_a_numeric_target_is_scored_by_r2(table, saved, report):
    frame = table.assign(price=1e6 + 3 * table.a + table.b / 10)
    record, _ = report(saved(frame), "--target", "price", "--drop", "kind", "--hidden-layers", 2)
    assert record["predictor"]["metric"] == "r2"
    assert record["predictor"]["score"] > 0.6 > 0 > record["predictor"]["baseline"]
    assert record["model"].startswith("MLP(hidden_layers=2")


def test_repeated_rows_cannot_flatter_the_score(table, saved, report):
    noise = table.assign(kind=np.random.default_rng(0).permutation(table.kind))
    record, _ = report(saved(pd.concat([noise] * 3)))
    assert record["predictor"]["score"] < 0.7
    assert record["lambda_min"] == 0
    assert record["complexity"]["random_labels"] > 0


def test_conflicting_labels_are_named_by_their_lines(table, saved, report):
    twin = table.iloc[[3]].assign(kind="no" if table.kind[3] == "yes" else "yes")
    record, page = report(saved(pd.concat([table, twin])))
    assert record["complexity"]["original"] is None
    assert record["complexity"]["conflicting_rows"] == [5, 62]
    assert record["complexity"]["mse_floor"] == pytest.approx(2 / 61)
    assert "lines 5 and 62" in page


def test_rows_without_a_target_are_counted(table, saved, report):
    record, page = report(saved(table.assign(kind=table.kind.mask(table.index == 7))))
    assert (record["n_rows_read"], record["n_samples"]) == (60, 59)
    assert "no target: 1 line (9)" in page


def test_too_high_a_rate_is_explained(table, saved, report):
    record, page = report(saved(table), "--learning-rate", 50)
    assert record["check"]["diverged"]
    assert record["check"]["forecast_error"] is None
    assert f"Keep it below {int(1000 * record['max_learning_rate']) / 1000}" in page


def test_unit_length_that_merges_rows_is_flagged(table, saved, report):
    record, _ = report(saved(table[["a", "kind"]]))
    assert "--no-unit-norm" in record["warnings"][0]
    record, _ = report(saved(table[["a", "kind"]]), "--no-unit-norm", "--bias-std", 1)
    (leak,) = record["warnings"]
    assert "'a' gives the target away" in leak
    assert record["lambda_min"] > 0


def test_the_page_is_offline_and_users_text_stays_text(table, saved, report):
    hostile = "<script>$\\x$</script>"
    frame = table.rename(columns={"a": "<img src=x>", "kind": hostile})
    frame[hostile] = frame[hostile].map({"yes": "<b>$\\y{$", "no": "猫 & co"})
    _, page = report(saved(frame))
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(page)
    assert not {"script", "img", "b", "link"} & set(tags)
    assert tags.count("svg") == 6
    assert {"<b>$\\y{$", "猫 & co", "<img src=x>"} <= set(texts)
    assert not re.search(r"https?://", page)


def test_the_seed_decides_everything(table, saved, report):
    arguments = saved(table), "--max-rows", 30
    assert report(*arguments) == report(*arguments) != report(*arguments, "--seed", 1)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda t: t, ["--target", "knid"], "kind"),
        (lambda t: t, ["--classes", "yes,maybe"], "maybe"),
        (lambda t: t, ["--classes", "yes"], "two or more"),
        (lambda t: t, ["--task", "regression"], "kind"),
        (lambda t: t, ["--model", "two-layer", "--bias-std", 1], "--bias-std"),
        (lambda t: t, ["--kappa", "nan"], "finite"),
        (lambda t: t, ["--hidden-layers", -1], "--hidden-layers"),
        (lambda t: t, ["--hidden-layers", 3, "--width", 10**7], "needs"),
        (lambda t: t.assign(kind="same"), [], "one class"),
        (lambda t: t.assign(kind=0.5), ["--task", "regression"], "every row"),
        (lambda t: t.head(1), [], "row"),
        (lambda t: t.assign(a=1, b=1, c=1, d=1), [], "nothing to learn"),
    ],
)
def test_mistakes_get_a_message_and_no_report(table, saved, tmp_path, change, arguments, message):
    out = tmp_path / "out"
    assert message in refusal("report", saved(change(table)), *arguments, "--out", out)
    assert not out.exists()


def test_an_unusable_out_is_refused(table, saved):
    assert "is a file" in refusal("report", "--out", saved(table) / "inside")


def test_progress_shows_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    arguments = ["report", "--max-rows", 30, *QUICK, "--out", tmp_path]
    process = subprocess.Popen(
        [sys.executable, "-m", "tangentkit", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
    )
    os.close(theirs)
    shown = b""
    try:
        while chunk := os.read(ours, 4096):
            shown += chunk
    except OSError:  # Linux's way to say that the other end has closed.
        pass
    os.close(ours)
    assert process.wait() == 0
    assert b"Training" in shown


def test_a_linear_model_finds_linear_labels_simple_and_blames_no_duplicates(table, saved, report):
    record, _ = report(saved(table.assign(kind=table.a)), "--hidden-layers", 0)
    said = " ".join(record["findings"])
    assert "The labels are simpler than random ones" in said
    assert "60 rows cannot be fitted" in said
    assert "same features" not in said


@pytest.mark.parametrize("kappa", [1, 1.1, 1.3])
def test_the_printed_limit_is_never_past_the_real_one(table, saved, report, kappa):
    record, _ = report(saved(table), "--model", "mlp", "--kappa", kappa)
    printed = float(re.search(r"below (\S+) is stable", " ".join(record["findings"]))[1])
    assert 0.99 * record["max_learning_rate"] < printed <= record["max_learning_rate"]


def test_divergence_gives_only_the_limit_for_all_the_rows(table, saved, report):
    record, _ = report(saved(table), "--learning-rate", 50, "--check-rows", 8)
    assert record["check"]["diverged"]
    limits = re.findall(r"λ_max = ([\d.]*\d)", " ".join(record["warnings"]))
    assert list(map(float, limits)) == pytest.approx([record["max_learning_rate"]], rel=1e-5)


@pytest.mark.parametrize(("model", "words"), [("two-layer", "overflows"), ("mlp", "--kappa")])
def test_a_vanishing_kappa_is_refused(table, saved, tmp_path, model, words):
    options = "--model", model, "--kappa", 1e-200, "--out", tmp_path / "out"
    assert words in refusal("report", saved(table), *QUICK, *options)


def test_the_real_run_of_a_narrow_table_stays_small():
    narrow, wide = (tk.TwoLayer().build(features, 16_384) for features in (2, 25))
    assert _affordable(narrow, 1000) == _affordable(wide, 1000) < 200
