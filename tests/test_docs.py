import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import image, pyplot

from tangentkit._cli.main import main
from tangentkit._report.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Added to each command, to keep it quick. The claims have tests of their own, so are only listed.
SMALL = {
    "report": ["--max-rows", "20", "--steps", "3", "--width", "8"],
    "compare": ["--max-rows", "20"],
    "reproduce": ["--list"],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def commands(page):
    script = "".join(blocks(page, "sh")).replace("\\\n", " ")
    # The manual's scheduler is an example address, so those commands run in this process.
    lines = re.sub(r"--scheduler \S+", "", script).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tangentkit")]


def pages_with(find):
    return [pytest.param(page, id=page.name) for page in PAGES if find(page)]


@pytest.fixture
def data_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    kinds = np.arange(24) % 3
    table = pd.DataFrame(rng.normal(kinds[:, None], 1, (24, 3)), columns=["bill", "wing", "mass"])
    table["year"] = rng.integers(2007, 2010, 24)
    table.to_csv("new-penguins.csv", index=False)
    table["species"] = np.array(["Adelie", "Gentoo", "Chinstrap"])[kinds]
    table.to_csv("penguins.csv", index=False)
    np.savez("images.npz", X=rng.integers(0, 256, (24, 4, 4), dtype=np.uint8), y=kinds)


@pytest.mark.parametrize("page", pages_with(lambda page: blocks(page, "python")))
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), names)
    pyplot.close("all")
    assert "tk" in names
    if page.name == "README.md":
        np.testing.assert_allclose(names["forecast"].loss, names["real"].loss, rtol=0.1)


@pytest.mark.usefixtures("data_files")
@pytest.mark.parametrize("page", pages_with(commands))
def test_the_commands_run(page):
    for words in commands(page):
        result = CliRunner().invoke(main, words + SMALL.get(words[0], []), catch_exceptions=False)
        assert result.exit_code == 0, (words, result.output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_a_page_points_to_exists(page):
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []

    paths = re.findall(r"`((?:_\w+|tests|benchmarks|docs)/[\w/.]*)`", text)
    folders = ROOT, ROOT / "src" / "tangentkit"
    assert [path for path in paths if not any((each / path).exists() for each in folders)] == []

    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.M)
    assert set(re.findall(r"(?:`|^)make ([\w-]+)(?=`|$|  | ARGS)", text, re.M)) <= set(targets)


def test_the_reference_has_every_public_name_and_command():
    listed = set()
    for block in blocks(ROOT / "docs" / "api.md", "{eval-rst}"):
        module, *names = re.findall(r"^\.\. \w+:: ([\w.]+)", block, re.M)
        listed |= {f"{module}.{name}" for name in names}
    modules = ["tangentkit", "tangentkit.layers", "tangentkit.torch", "tangentkit.dask"]
    public = {f"{module}.{name}" for module in modules for name in import_module(module).__all__}
    assert listed == public - set(modules)

    page = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    assert set(re.findall(r":prog: tangentkit (\w+)", page)) == set(main.commands)


def test_the_benchmarks_page_is_as_its_sources_say():
    page = runpy.run_path(str(ROOT / "benchmarks" / "page.py"))
    assert page["PAGE"].read_text(encoding="utf-8") == page["render"]()

    words, results = page["WORDS"], page["results"]()
    assert set(results) <= set(words["sections"])
    for name, part, _ in words["headlines"]:
        assert any(part in row["what"] for row in results[name]["rows"]), (name, part)


def test_the_picture_can_be_redrawn(tmp_path):
    draw = runpy.run_path(str(ROOT / "docs" / "picture.py"))["draw"]
    draw(Settings(max_rows=20, steps=3, width=8), tmp_path / "new.png")
    assert image.imread(tmp_path / "new.png").shape == image.imread(ROOT / "docs/picture.png").shape
