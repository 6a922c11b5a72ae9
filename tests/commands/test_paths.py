"""No command replaces what it reads, and an odd path or stream gets no traceback."""

import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from commands.running import refusal, run, strict_json
from storage.kept_models import FOLDER, TABLE

import tangentkit as tk
from tangentkit._cli.main import main

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX links and names")
MODEL = FOLDER / "command.npz"
QUICK_FIT = "--target", "grade", "--model", "two-layer"
# FILE is read, and is the same file as the second item, which would be written.
CLASHES = [
    ("fit FILE", "model.npz"),
    ("fit table.csv --labels FILE", "model.npz"),
    ("fit FILE --out new/../m", "m"),
    ("fit FILE --store s", "s/kernel-0/0-9-0-9.tile"),
    ("predict FILE table.csv", "predictions.csv"),
    ("predict table.csv FILE --out a/b/../../p", "p"),
    ("report FILE", "tangentkit-report/report.html"),
    ("report table.csv --labels FILE --out new/..", "report.json"),
    ("compare FILE --out .", "compare.json"),
    ("compare table.csv --labels FILE", "tangentkit-compare/compare.html"),
    ("reproduce --data table.csv --data FILE", "tangentkit-claims/claims.json"),
    ("reproduce --data FILE --out .", "index.html"),
    ("reproduce --data FILE --out new/..", "trials/trial.json"),
    ("reproduce --data FILE --markdown page.md", "page.md"),
    ("reproduce --data FILE --markdown page.md", "page-plots/curve.svg"),
]
WRITERS = [
    "fit table.csv --out",
    "fit table.csv --store",
    "predict table.csv table.csv --out",
    "report --out",
    "compare --out",
    "reproduce --out",
    "reproduce --markdown",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(TABLE, "table.csv")


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(("command", "output"), CLASHES)
def test_an_input_is_never_overwritten(command, output, link):
    source = Path("input" if link else output).absolute()
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(TABLE, source)
    if link:
        link(source, output)
    before = set(Path().rglob("*"))
    assert "would overwrite" in refusal(*[source if w == "FILE" else w for w in command.split()])
    assert source.read_bytes() == TABLE.read_bytes()
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("reproduce --out . --markdown index.html", "would both write"),
        ("reproduce --out new/claims --markdown new", "needs a folder there"),
        ("fit table.csv --out same --store same", "needs a folder there"),
    ],
)
def test_outputs_cannot_replace_each_other(command, message):
    assert message in refusal(*command.split())


def test_inputs_and_outputs_may_share_a_folder():
    for _ in range(2):
        assert run("fit", "table.csv", *QUICK_FIT, "--store", ".", "--out", "a/../m").exit_code == 0
    assert len(tk.load("m").classes_) == 3


@pytest.mark.parametrize("command", WRITERS)
def test_an_unusable_output_is_refused_before_the_work(command):
    Path("loop").symlink_to("loop")
    Path("broken").symlink_to("absent")
    os.mkfifo("pipe")
    for path, message in {
        "loop": "symbolic links",
        "loop/x": "symbolic links",
        "x" * 300: "too long",
        f"new/{'x' * 300}/y": "too long",
        "x/" * 3000: "too long",
        "broken/x": "a broken link",
        "new/../table.csv/x": "is a file",
        "pipe": "file",
        "new/../pipe": "file",
    }.items():
        assert message in refusal(*command.split(), path), path
    assert sorted(map(str, Path().iterdir())) == ["broken", "loop", "pipe", "table.csv"]


def test_python_refuses_the_paths_that_the_commands_do():
    estimator = tk.load(MODEL)
    Path("loop").symlink_to("loop")
    Path("folder").mkdir()
    os.mkfifo("pipe")
    Path("link").symlink_to("pipe")
    special = dict.fromkeys(["folder", "pipe", "link", "new/../pipe"], "not an ordinary file")
    odd = {"loop": "symbolic links", "x" * 300: "too long", "a\0b": "null"}
    for path, message in (special | odd).items():
        with pytest.raises(ValueError, match=message):
            tk.save(estimator, path)
        with pytest.raises(ValueError, match=message):
            tk.load(path)
    for path, message in odd.items():
        with pytest.raises(ValueError, match=message):
            tk.report(tk.MLP(), [[1.0]], [1.0], out=path)
    assert Path("pipe").is_fifo()


def test_a_name_cannot_command_the_terminal():
    name = "d\x1b]0;title\x07\x9b\n.csv"
    shutil.copy(TABLE, name)
    for arguments, status in [
        (["fit", name, "--target", "absent"], 2),
        (["fit", "table.csv", name], 2),
        (["fit", "table.csv", "--out", f"{name}/m"], 2),
        (["predict", name, "table.csv"], 2),
        (["predict", MODEL, name, "--out", f"{name}2"], 0),
    ]:
        result = run(*arguments)
        assert result.exit_code == status
        assert "title" in result.output
        assert not {"\x1b", "\x07", "\x9b"} & set(result.output)


def test_an_undecodable_name_gives_valid_text():
    name = os.fsdecode(b"caf\xe9.csv")
    try:
        shutil.copy(TABLE, name)
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    assert run("compare", name, *QUICK_FIT, "--out", f"{name}2").exit_code == 0
    assert strict_json(Path(f"{name}2/compare.json"))["data"].encode() == b"caf?.csv"


@pytest.mark.parametrize("charset", ["cp1252", "ascii", "shift_jis"])
def test_output_fits_any_stream(charset):
    runner = CliRunner(charset=charset, catch_exceptions=False)
    for command in main.commands:
        result = runner.invoke(main, [command, "--help"])
        assert result.stdout_bytes.decode("ascii") == run(command, "--help").stdout
    for arguments in ["reproduce", "--list"], ["predict", str(MODEL), "table.csv", "--out", "λ한"]:
        assert runner.invoke(main, arguments).exit_code == 0
