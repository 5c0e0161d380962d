"""Whatever Python's own writers write is read back as it was."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from smcbandit.tables.cells import COUNT, NUMBER
from smcbandit.tables.headers import Column
from smcbandit.tables.table import Table
from smcbandit.tables.times import Clock, read_times
from smcbandit.tables.workspace import workspace

COLUMNS = {name: Column(f"--{name}", [name]) for name in ("arm", "x")}
PIECES = [*"ab ,;\t|\"'\n#\\{}$%é新🙂", '""', "NULL", "--"]


@pytest.fixture(scope="module")
def space():
    with workspace() as space:
        yield space


def written(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def table_of(space, text):
    (path := space.new_file()).write_bytes(text.encode())
    table = Table(space, path, COLUMNS)
    table.check_shape()
    return table


def fetched(table, *expressions):
    return table.space.run(f"SELECT {', '.join(expressions)} FROM {table.rows}").fetchall()


@pytest.mark.parametrize("seed", range(25))
def test_any_text_comes_back_from_any_dialect(space, seed):
    rng = np.random.default_rng(seed)

    def text():
        return f"<{''.join(rng.choice(PIECES, rng.integers(8)))}>"

    rows = [(text(), text(), text()) for _ in range(40)]
    options = {
        "delimiter": str(rng.choice([*",;\t|"])),
        "lineterminator": str(rng.choice(["\n", "\r\n"])),
        "quoting": int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    }
    title = "".join(text() + "\n" for _ in range(rng.integers(4)))
    as_csv = title + written([("X", "other", "Arm"), *rows], **options)
    as_json = "".join(json.dumps({"x": x, "other": {k: 1}, "arm": a}) + "\n" for x, k, a in rows)
    for table in (table_of(space, as_csv), table_of(space, as_json)):
        assert fetched(table, table["x"], table["arm"]) == [(x, arm) for x, _, arm in rows]


@pytest.mark.parametrize(("group", "point"), [("", "."), (",", "."), (".", ","), ("\u00a0", ",")])
def test_numbers_come_back_with_any_separators(space, group, point):
    rng = np.random.default_rng(1)
    numbers = (rng.choice([-1, 1], 300) * 10 ** rng.uniform(-2, 10, 300)).round(2).tolist()
    marks = str.maketrans({",": group, ".": point})
    rows = [(f"{abs(int(n)):,}", f"{n:,.2f}".translate(marks)) for n in numbers]
    table = table_of(space, written([("arm", "x"), *rows]))
    found = fetched(table, table.read("arm", COUNT), table.read_numbers("x", NUMBER))
    assert found == [(abs(int(n)), n) for n in numbers]


@pytest.mark.parametrize(
    "spell",
    [
        lambda moment: moment.isoformat(),
        lambda moment: moment.strftime("%Y/%m/%d %H:%M:%S %z"),
        lambda moment: moment.astimezone(UTC).strftime("%Y%m%d%H%M%S"),
        *(lambda moment, scale=10**n: int(moment.timestamp()) * scale for n in (0, 3, 6, 9)),
    ],
)
def test_times_come_back_in_any_layout(space, spell):
    rng = np.random.default_rng(1)
    seconds = rng.integers(1_000_000_000, 2_000_000_000, 300).tolist()
    zones = (timezone(timedelta(minutes=30 * n)) for n in rng.integers(-20, 24, 300).tolist())
    rows = [
        ("a", spell(datetime.fromtimestamp(*each))) for each in zip(seconds, zones, strict=True)
    ]
    table = table_of(space, written([("arm", "x"), *rows]))
    assert fetched(table, read_times(table, "x", Clock())) == [(1000 * n,) for n in seconds]
