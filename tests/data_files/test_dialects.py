"""One table, written in many dialects at random, always reads as itself."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
DATE_FORMATS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%Y/%m/%d"]
CITIES = ["Zürich", "São Paulo, BR", 'The "Hub"', "a;b|c", "None", "two\nlines"]


def make_table(rng, rows=30):
    table = pd.DataFrame(
        {
            "amount": (rng.normal(size=rows) * 5000).round(2),
            "exact": rng.normal(size=rows) * 10.0 ** rng.integers(-20, 20, rows),
            "home town": pd.Series(rng.choice(CITIES, rows), dtype=object),
            "count": rng.integers(-9999, 2_000_000, rows),
            "day": pd.date_range("2023-01-05", periods=rows, freq="11D").astype("datetime64[us]"),
            "paid": rng.random(rows) < 0.5,
            "kind": pd.Series(rng.choice(["+", "-"], rows), dtype=object),
        }
    )
    table.loc[rng.choice(rows, 3), "amount"] = np.nan
    return table.iloc[:, [*rng.permutation(6), 6]]


class Dialect:
    def __init__(self, rng):
        def pick(*choices):
            return choices[rng.integers(len(choices))]

        self.encoding = pick(*ENCODINGS)
        unicode = self.encoding != "cp1252"
        self.delimiter = pick(",", ";", "\t", "|", " ")
        self.decimal = pick(".", ",")
        self.thousands = pick("", " ", "\xa0", "'", "," if self.decimal == "." else ".")
        self.minus = pick("-", "−") if unicode else "-"
        self.money = pick("{}", "${}", "{} €")
        self.missing = pick("NA", "?", "N/A", "null", "#N/A", *[""] * (self.delimiter != " "))
        self.date = pick(*DATE_FORMATS)
        self.case = pick(str.upper, str.lower, str.title)
        self.quoting = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
        self.newline = pick("\n", "\r\n", "\r")
        self.header = pick(True, True, False)
        self.pad = pick("", "", " ")
        self.trailing = pick("", "", self.delimiter)
        self.above = pick([], [], ["Sales report", ""], ["# Exported, by hand"], ["", ""])
        self.between = pick([], [""], [self.delimiter * 6], ["# checked"], ["   "])
        self.sep_line = pick(False, False, self.delimiter != " ")
        self.zipped = pick(False, True)

    def number(self, text):
        return text.translate({44: self.thousands, 46: self.decimal, 45: self.minus})

    def cell(self, name, value):
        if pd.isna(value):
            return self.missing
        if name == "amount":
            return self.money.format(self.number(f"{value:,.2f}"))
        if name in ("count", "exact"):
            return self.number(f"{value:,}" if name == "count" else repr(value))
        if name == "day":
            return value.strftime(self.date)
        return self.case(str(value)) if name == "paid" else value

    def line(self, cells):
        out = io.StringIO()
        writer = csv.writer(out, delimiter=self.delimiter, quoting=self.quoting)
        writer.writerow([self.pad + cell + self.pad for cell in cells])
        return out.getvalue().removesuffix("\r\n") + self.trailing

    def write(self, table):
        """Return the file, and the line on which each row starts."""
        lines = [f"sep={self.delimiter}"] * self.sep_line + self.above
        lines += [self.line(table.columns)] * self.header
        starts = []
        for at, row in enumerate(table.to_dict("records")):
            lines += self.between * (at == 7)
            starts.append(len(lines) + 1)
            lines += self.line([self.cell(*cell) for cell in row.items()]).split("\n")
        data = self.newline.join(lines + self.between).encode(self.encoding)
        return gzip.compress(data) if self.zipped else data, starts


@pytest.mark.parametrize("seed", range(60))
def test_a_table_reads_the_same_however_it_was_saved(read, seed):
    rng = np.random.default_rng(seed)
    table, dialect = make_table(rng), Dialect(rng)
    data, starts = dialect.write(table)
    if not dialect.header:
        table.columns = [f"column {at}" for at in range(7)]

    unmarked = dialect.encoding in ("utf-16-le", "utf-16-be")
    dataset = read(data, encoding=dialect.encoding if unmarked else None)

    found = pd.concat([dataset.features, dataset.target], axis=1)
    pd.testing.assert_frame_equal(found, table, check_exact=True, obj=str(vars(dialect)))
    assert dataset.row_numbers.tolist() == starts
