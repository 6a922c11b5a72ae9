import numpy as np
import pytest
from commands.running import refusal, run, strict_json


def numbered(kind, section, last):
    return {f"{kind}-{section}{number}" for number in range(1, last + 1)}


def test_every_numbered_claim_of_the_paper_is_listed_once():
    listed = [line for line in run("reproduce", "--list").output.splitlines() if line[0] != " "]
    expected = {"figure-1"}.union(
        numbered("theorem", "2.", 4),
        numbered("theorem", "3.", 3),
        numbered("theorem", "a.", 5),
        numbered("theorem", "b.", 3),
        numbered("corollary", "2.", 5),
        numbered("corollary", "3.", 2),
        numbered("corollary", "b.", 1),
        numbered("proposition", "", 7),
        numbered("lemma", "a.", 13),
        numbered("lemma", "b.", 6),
    )
    assert sorted(listed) == sorted(expected)


def test_a_run_writes_its_pages_and_resumes(tmp_path):
    arguments = "reproduce", "Lemma A.1", "proposition-1", "--quick", "--out", tmp_path
    assert run(*arguments, "--markdown", tmp_path / "page.md").exit_code == 0
    claims = strict_json(tmp_path / "claims.json")
    assert [(each["id"], each["verdict"]) for each in claims] == [
        ("proposition-1", "loose"),
        ("lemma-a.1", "holds"),
    ]
    assert all(each["measurements"]["trials"] for each in claims)
    assert 'id="lemma-a.1"' in (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "**Lemma A.1: holds.**" in (tmp_path / "page.md").read_text(encoding="utf-8")
    assert ["Rests on" in each["rule"] for each in claims] == [True, False]
    for name in ("index.html", "page.md"):
        page = (tmp_path / name).read_text(encoding="utf-8")
        assert "withdrew it on 6 August 2020" in page
        assert page.count("Rests on") == 1
    assert "| Proposition 1† |" in page
    assert list((tmp_path / "page-plots").glob("*.svg"))

    assert "read from an earlier run" in run(*arguments).output
    assert strict_json(tmp_path / "claims.json") == claims


def test_an_unknown_claim_lists_the_nearest(tmp_path):
    assert "theorem-2.3" in refusal("reproduce", "theorm-2.3", "--out", tmp_path)


def test_too_little_data_is_refused(tmp_path):
    np.savez(tmp_path / "few.npz", X=np.eye(8), y=np.arange(8) % 2)
    assert "at least 50" in refusal("reproduce", "--data", tmp_path / "few.npz", "--out", tmp_path)


def test_data_that_breaks_the_hypothesis_gets_no_verdict(tmp_path):
    data = tmp_path / "parallel.npz"
    np.savez(data, X=np.arange(1.0, 101)[:, None], y=np.arange(100) % 2)
    run("reproduce", "corollary-2.2", "--quick", "--data", data, "--out", tmp_path)
    (claim,) = strict_json(tmp_path / "claims.json")
    assert (claim["verdict"], claim["measurements"]["share_singular"]) == ("untestable", 1)


@pytest.mark.parametrize("option", ["--out", "--markdown"])
def test_an_unwritable_place_names_its_option(tmp_path, option):
    (tmp_path / "file").touch()
    arguments = "--out", tmp_path, option, tmp_path / "file" / "inside"
    assert f"Change {option}" in refusal("reproduce", *arguments)
