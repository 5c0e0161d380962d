"""Reads a report with a row for each arm, without the rows that add others up."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Bools, Ints
from smcbandit.tables.cells import COUNT
from smcbandit.tables.names import folded
from smcbandit.tables.table import FIRST, Table
from smcbandit.wire.strict import counted

MOST_ROWS = 2_000_000
_ENDS_AS_TOTAL = re.compile(r"(?i)\b((sub)?total|ergebnis|summe)$")  # as a spreadsheet's subtotals
_AVERAGES = {"average", "avg", "mean"}
_FEWEST_TO_TELL = 3  # rows that an unlabelled one must add up, since two may by chance


class _Rows(NamedTuple):
    ids: Ints
    counts: Ints  # (rows, 2): impressions, clicks
    groups: list[str]
    says_total: Bools
    hints_total: Bools  # by a name that is blank, or ends like one
    says_average: Bools


def read_counts(table: Table, group: str, labels: Sequence[str], clicks: str) -> str:
    """Checks the columns of counts, and drops the rows that are not of an arm that was shown.

    `group` and `labels` are the keys that name a row, where the table has them. Returns the
    impressions and the clicks, as two columns in SQL.
    """
    if len(table) > MOST_ROWS:
        raise ValueError(f"{table.name} has more than {MOST_ROWS:,} rows, which is the limit")
    shown, clicked = table.read("impressions", COUNT), table.read(clicks, COUNT)
    rows = _rows_of(table, group, labels, counts := f"{shown}, {clicked}")
    if totals := rows.ids[_find_totals(table, rows)].tolist():
        table.notes.append(
            f"Left out {counted(len(totals), 'row')} of totals, such as {table.place(totals[0])}."
        )
        table.drop("rowid IN (SELECT unnest(?))", totals)
    table.check_shape()
    if (row := table.first(f"{clicked} > {shown}")) is not None:
        [(impressions, count)] = rows.counts[rows.ids == row]
        raise ValueError(
            f"{table.place(row)}: {count} clicks are more than {impressions} impressions"
        )
    if unshown := table.drop(f"{shown} = 0"):
        table.notes.append(f"Left out {counted(unshown, 'row')} with no impressions.")
    if not len(table):
        raise ValueError(f"{table.name} has no impressions")
    return counts


def _rows_of(table: Table, group: str, labels: Sequence[str], counts: str) -> _Rows:
    named = [table[key] for key in (group, *labels) if key in table]
    cells = list(dict.fromkeys([*named, table[FIRST]]))
    found = table.space.run(
        f"""SELECT rowid, {counts}, {table.or_empty(group)},
            {" OR ".join(f"is_total({cell})" for cell in cells)}, [{", ".join(cells)}]
        FROM {table.rows} ORDER BY rowid"""
    ).fetchall()
    ids, shown, clicks, groups, says, names = zip(*found, strict=True)
    hints = [any(not name or _ENDS_AS_TOTAL.search(name) for name in own) for own in names]
    return _Rows(
        np.array(ids),
        np.array([shown, clicks], np.int64).T,
        [folded(name) for name in groups],
        np.array(says),
        np.array(hints),
        np.array([not _AVERAGES.isdisjoint(map(folded, own)) for own in names]),
    )


def _find_totals(table: Table, rows: _Rows) -> Bools:
    """A label alone may be an arm's name, and a sum alone may be chance."""
    members = defaultdict(list)
    for row, group in enumerate(rows.groups):
        members[group].append(row)
    groups = [np.array(own) for own in members.values()]
    is_total = _averages(rows, groups)
    is_marked = rows.says_total | rows.hints_total | is_total
    is_total |= is_marked & _adds_up_neighbours(rows.counts, is_marked, rows.says_total)
    for own in groups if len(groups) > 1 else ():  # as in "Total: Search", under the campaigns
        is_total[own] |= rows.says_total[own].all()

    halves = [(own, _is_half(rows.counts, own, is_total)) for own in groups]
    halves = [(own, is_half) for own, is_half in halves if len(own) > 2]
    is_habit = sum(is_half.any() for _, is_half in halves) > max(len(halves) / 2, 1)
    for own, is_half in halves:
        is_total[own] |= is_half & (is_habit | is_marked[own])
    everyone = np.arange(len(is_total))
    is_grand = (rows.counts == rows.counts[~is_total & ~is_marked].sum(axis=0)).all(axis=1)
    is_total |= is_grand & is_marked & (rows.counts[:, 0] > 0)
    is_sure = is_marked | ((~is_total).sum() > _FEWEST_TO_TELL)
    is_total |= _is_half(rows.counts, everyone, is_total) & is_sure

    for row in np.flatnonzero(rows.says_total & ~is_total).tolist():
        others = [n for n in members[rows.groups[row]] if n != row and not is_total[n]]
        if rows.counts[row, 0] > 1.5 * rows.counts[others, 0].max(initial=0):
            raise ValueError(
                f"{table.place(int(rows.ids[row]))} is called a total, but is not the sum of "
                "other rows; remove it, or rename it if it is an arm"
            )
    return is_total


def _averages(rows: _Rows, groups: list[Ints]) -> Bools:
    """Those that are called so, and are the mean of the plain rows of their group or of all."""
    is_plain = ~(rows.says_average | rows.says_total)
    is_average = np.zeros(len(is_plain), bool)
    for own in [*groups, np.arange(len(is_plain))] if rows.says_average.any() else ():
        if len(plain := rows.counts[own[is_plain[own]]]) > 1:
            is_average[own] |= (np.abs(rows.counts[own] - plain.mean(axis=0)) < 1).all(axis=1)
    return is_average & rows.says_average


def _is_half(counts: Ints, rows: Ints, is_total: Bools) -> Bools:
    """Whether each of `rows` has as much as the others together, and so is their sum."""
    whole = counts[rows[~is_total[rows]]].sum(axis=0)
    is_half: Bools = (2 * counts[rows] == whole).all(axis=1) & (whole[0] > 0)
    return is_half if is_half.sum() == 1 else np.zeros(len(rows), bool)


def _adds_up_neighbours(counts: Ints, is_marked: Bools, says_total: Bools) -> Bools:
    """Whether a marked row is the sum of the run of plain rows just above it, or just below."""
    sums = np.concatenate([[[0, 0]], counts.cumsum(axis=0)])
    marks = np.concatenate([[-1], np.flatnonzero(is_marked), [len(counts)]])
    runs, lengths = sums[marks[1:]] - sums[marks[:-1] + 1], np.diff(marks) - 1
    own, fewest = counts[is_marked], np.where(says_total[is_marked], 1, 2)
    adds_up = np.zeros(len(counts), bool)
    for side in (slice(None, -1), slice(1, None)):
        adds_up[is_marked] |= (runs[side] == own).all(axis=1) & (lengths[side] >= fewest)
    return adds_up
