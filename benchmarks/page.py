"""Write docs/benchmarks.md, from the figures in results.json and the words in page.toml."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tangentkit._base.files import write_text

_FOLDER = Path(__file__).parent
_RESULTS, PAGE = _FOLDER / "results.json", _FOLDER.parent / "docs" / "benchmarks.md"
WORDS = tomllib.loads((_FOLDER / "page.toml").read_text("utf-8"))


def results() -> dict[str, dict]:
    """Return each benchmark's last `method`, `rows`, `machine`, `software` and `threads`."""
    return json.loads(_RESULTS.read_text("utf-8"))


def record(name: str, result: dict) -> None:
    everything = dict(sorted((results() | {name: result}).items()))
    write_text(_RESULTS, json.dumps(everything, indent=1, ensure_ascii=False) + "\n")
    write_text(PAGE, render())


def render() -> str:
    found = results()
    used = sorted({(result["machine"], result["software"]) for result in found.values()})
    letters = {machine: chr(ord("A") + place) for place, machine in enumerate(used)}
    machines = [(letter, *machine) for machine, letter in letters.items()]
    parts = [
        WORDS["introduction"],
        "## Headlines",
        _table(("What", "Measured", "Target"), _headlines(found)),
        "## Missed targets",
        "\n".join(_misses(found)) or "None.",
        "## Method and machines",
        WORDS["method"],
        _table(("Machine", "Hardware", "Software"), machines),
    ]
    topic = None
    # A benchmark that page.toml does not know yet goes last, under its file's name.
    for name in dict.fromkeys([*WORDS["sections"], *found]):
        if topic != (topic := _words(name)["topic"]):
            parts.append(f"## {topic}")
        parts += _section(name, found.get(name), letters)
    text = "\n\n".join(part.strip() for part in parts if part) + "\n"
    # A narrow column would otherwise wrap between a bound's sign and its number.
    return re.sub(r"([≥≤]|; goal) ", "\\1\N{NO-BREAK SPACE}", text)


def table_of(rows: Sequence[dict], missed: str = "{} (missed)") -> str:
    figures = [row["measured"] if row["met"] else missed.format(row["measured"]) for row in rows]
    cells = [
        (row["what"], row["target"], figure, row["detail"])
        for row, figure in zip(rows, figures, strict=True)
    ]
    return _table(("What", "Target", "Measured", "Detail"), cells)


def _words(name: str) -> dict:
    return WORDS["sections"].get(name, {"topic": "Others", "title": name})


def _headlines(found: dict[str, dict]) -> Iterator[tuple[str, str, str]]:
    for name, part, label in WORDS["headlines"]:
        if rows := [row for row in found[name]["rows"] if part in row["what"]]:
            row = rows[0]
            figure = f"**{row['measured']}**" + ("" if row["met"] else ", missed")
            yield f"[{label}]({PAGE.name}#{name})", figure, row["target"]


def _misses(found: dict[str, dict]) -> Iterator[str]:
    for name in dict.fromkeys([*WORDS["sections"], *found]):
        words = _words(name)
        for row in found[name]["rows"] if name in found else ():
            if not row["met"]:
                causes = (text for part, text in words.get("causes", ()) if part in row["what"])
                cause = next(causes, "The cause is not known.").strip().replace("\n", "\n  ")
                yield (
                    f"- [{words['title']}]({PAGE.name}#{name}). {row['what']}: "
                    f"**{row['measured']}**, against {row['target']}.\n  {cause}"
                )


def _section(name: str, result: dict | None, letters: dict[tuple[str, str], str]) -> list[str]:
    words = _words(name)
    # Other pages link to the benchmark's name, which outlasts its title.
    heading = f'<a id="{name}"></a>\n\n### {words["title"]}'
    if result is None:
        return [heading, f"**`{name}` has not been run.** {words.get('notes', '')}"]
    letter, threads = letters[result["machine"], result["software"]], result["threads"]
    source = (
        f"Measured by `{name}` on machine {letter} with {threads} thread{'s' * (threads != 1)}."
    )
    table = table_of(result["rows"], missed="**{}, [missed](#missed-targets)**")
    return [heading, f"{result['method']}\n{source}", table, words.get("notes", "")]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Columns with no entry are left out."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in zip(*columns, strict=True)
    ]
    return "\n".join([*lines[:1], "|---" * len(columns) + "|", *lines[1:]])


if __name__ == "__main__":
    write_text(PAGE, render())
