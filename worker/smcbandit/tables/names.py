"""Numbers the names in a column, so that two spellings of one name are never two names."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Literal, NamedTuple
from unicodedata import normalize

import numpy as np

from smcbandit.tables.cells import NAME
from smcbandit.tables.headers import SHOWN
from smcbandit.tables.table import Table

Case = Literal["ask", "ignore", "keep"]  # for names that differ only by it

_MOST_NAMES = 300_000  # in all groups together
_UNSEEN = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_AS_FLOAT = re.compile(r"^(\d+)\.0$")  # as a column of ids with a gap in it is often saved


class Names(NamedTuple):
    by_group: dict[int, list[str]]  # busiest first
    code: str  # in SQL: a row's place in its group's list, or NULL
    join: str  # what a query of the table needs for that


def spelled(text: str) -> str:
    """Without the differences that nobody can see."""
    return _AS_FLOAT.sub(r"\1", " ".join(normalize("NFC", _UNSEEN.sub("", text)).split()))


def folded(text: str) -> str:
    """Without its case, or its letters' width."""
    return normalize("NFKC", spelled(text)).casefold()


def identity(case: Case) -> Callable[[str], str]:
    return folded if case == "ignore" else spelled


def read_names(
    table: Table, key: str, case: Case, within: Names | None = None, may_drop_rare: bool = False
) -> Names:
    """Those of each group in `within` apart. An empty cell has no name."""
    group, join = (within.code, within.join) if within else ("0", "")
    found = table.space.run(
        f"""SELECT {group}, {table[key]}, count(*) FROM {table.rows} {join}
        WHERE {table[key]} != '' GROUP BY 1, 2 ORDER BY 3 DESC, 2, 1 LIMIT {_MOST_NAMES + 1}"""
    ).fetchall()
    if len(found) > _MOST_NAMES and not may_drop_rare:
        raise ValueError(
            f"{table.name}: {table.name_of(key)!r} has over {_MOST_NAMES:,} names, which is the "
            f"limit. Is it the column for {table.columns[key].flag}?"
        )
    same = identity(case)
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    spellings: dict[tuple[int, str], str] = {}  # the commonest of each
    for number, text, count in found:
        counts[number][spellings.setdefault((number, same(text)), spelled(text))] += count
    by_group = {k: sorted(own, key=lambda name: (-own[name], name)) for k, own in counts.items()}
    for names in by_group.values() if case == "ask" else ():
        _refuse_cases(table, key, names)
    if merged := [text for k, text, _ in found if spelled(text) != spellings[k, same(text)]]:
        table.notes.append(
            f"Names in {table.name_of(key)!r} that differ only by case, such as "
            f"{merged[0][:SHOWN]!r}, are taken as one."
        )

    codes = {(k, name): code for k, own in by_group.items() for code, name in enumerate(own)}
    own = table.space.create_from(
        of_group=np.array([number for number, *_ in found], np.int64),
        text=np.array([text for _, text, _ in found], object),
        code=np.array([codes[k, spellings[k, same(text)]] for k, text, _ in found], np.int64),
    )
    matches = f"{own}.of_group = {group} AND {own}.text = {table[key]}"
    return Names(by_group, f"{own}.code", f"LEFT JOIN {own} ON {matches}")


def read_groups(table: Table, key: str, case: Case, unnamed: str = "") -> Names:
    """Every row must name one. A table with no such column is one group, called `unnamed`."""
    if key not in table:
        return Names({0: [unnamed]}, "0", "")
    table.read(key, NAME)
    return read_names(table, key, case)


def _refuse_cases(table: Table, key: str, names: list[str]) -> None:
    """Ids may differ only by case, and so may two headlines that are being tested."""
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(folded(name), name)) != name:
            raise ValueError(
                f"{table.name}: is {key} {name[:SHOWN]!r} the same as {other[:SHOWN]!r}? Spell it "
                "one way, or give --case ignore or --case keep"
            )
