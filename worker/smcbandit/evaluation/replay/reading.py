"""Turns a user's table, with a row for each impression, into a `Log` for each campaign."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smcbandit.evaluation.replay.eligibility import eligible_arms
from smcbandit.evaluation.replay.log import (
    MOST_ARMS,
    NO_LEVEL,
    Delays,
    Log,
    Records,
    StoredRecords,
    record_type,
)
from smcbandit.evaluation.replay.rewards import read_rewards
from smcbandit.results.support import FEWEST_RETURNS
from smcbandit.tables.cells import NUMBER, PROBABILITY
from smcbandit.tables.headers import plain
from smcbandit.tables.names import Case, Names, read_groups, read_names
from smcbandit.tables.table import FIRST, Table
from smcbandit.tables.times import ORIGIN_MS, Clock, read_times

_FETCHED = 250_000


@dataclass(frozen=True)
class Reading:
    """What the user has said of the table. A feature's key in it is `feature_key` of its name."""

    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    clock: Clock = Clock()  # noqa: RUF009
    case: Case = "ask"
    attributes: Sequence[str] = ()  # this and the next are of totals
    dispersion: float | None = None


def feature_key(name: str) -> str:
    return f"feature {name}"


def has_totals(table: Table) -> bool:
    """In a log of impressions, `views` could be a feature of the visitor."""
    if "impressions" not in table or table.columns["impressions"].is_named:
        return "impressions" in table
    if (
        "click" not in table
        or table.first(f"as_count({table['impressions']}) IS DISTINCT FROM 1") is None
    ):
        return False
    is_plural = plain(table.name_of("click")) == "clicks"
    return is_plural or table.first(f"as_count({table['click']}) > 1") is not None


def read_logs(table: Table, reading: Reading, delays: Delays) -> list[Log]:
    """The busiest first."""
    table.space.show("Checking", 0.0)
    _drop_totals(table)
    table.check_shape()
    _drop_unfilled(table)
    campaigns = read_groups(table, "campaign", reading.case)
    arms = read_names(table, "arm", reading.case, campaigns)
    levels = {
        name: read_names(table, feature_key(name), "ignore", campaigns, may_drop_rare=True)
        for name in reading.categorical
    }
    ordered = _in_order(table, reading, campaigns, arms, list(levels.values()))
    if "visitor" in table:
        ordered = _without_sticky_returns(table, ordered)

    num_arms = min(max(map(len, arms.by_group.values())), MOST_ARMS) * ("eligible" in table)
    dtype, path = record_type(num_arms, len(levels), len(reading.numeric)), table.space.new_file()
    with path.open("wb") as file:
        for columns in _fetched(table, ordered):
            records = _records(columns, dtype)
            if num_arms:
                _mark_eligible(table, records, columns, arms, reading.case)
            records.tofile(file)
    sizes = (
        f"SELECT campaign, min(rowid), count(*), bool_or(reward != is_clicked::INT) FROM {ordered}"
    )
    found = table.space.run(f"{sizes} GROUP BY 1 ORDER BY 1").fetchall()
    has_values = any(each[-1] for each in found)
    return [
        Log(
            campaigns.by_group[0][campaign],
            arms.by_group[campaign],
            StoredRecords(path, dtype, start, count),
            {name: len(own.by_group.get(campaign, ())) for name, own in levels.items()},
            list(reading.numeric),
            has_values,
            delays,
        )
        for campaign, start, count, _ in found
    ]


def _drop_totals(table: Table) -> None:
    """An arm may be called Total, but then it has many rows, and each of them is whole."""
    cells = list(dict.fromkeys(table[k] for k in (FIRST, "campaign", "arm", "time") if k in table))
    is_blank = " OR ".join(f"{cell} = ''" for cell in cells)
    dropped = 0
    for cell in cells:
        if count := table.count(f"is_total({cell})"):
            dropped += table.drop(f"is_total({cell}) AND ({count} = 1 OR is_ragged OR {is_blank})")
    if dropped:
        table.notes.append(f"Left out {dropped:,} of the rows, which are totals.")
    if not len(table):
        raise ValueError(f"{table.name} has no rows")


def _drop_unfilled(table: Table) -> None:
    """A request that got no arm, taken for one more arm, would be easy to beat."""
    if (row := table.first(is_unfilled := f"is_missing({table['arm']})")) is not None:
        count = table.drop(is_unfilled)
        if not len(table):
            raise ValueError(f"{table.name} has no arm in any row of {table.name_of('arm')!r}")
        table.notes.append(
            f"Left out {count:,} of the rows, with no arm, as at {table.place(row)}."
        )


def _order_of_ties(table: Table) -> str:
    """The file's own order, unless an export may have sorted the rows by arm."""
    arm = table["arm"]
    rows, changes, arms = table.space.one(
        f"""SELECT count(*), count_if(arm != before), count(DISTINCT arm) FROM (
            SELECT {arm} AS arm, lag({arm}) OVER (ORDER BY rowid) AS before
            FROM {table.rows} WHERE rowid < {_FETCHED})"""
    )
    if "time" not in table and 0 < (changes or 0) < min(2 * arms, rows / 100):
        raise ValueError(f"{table.name} is sorted by arm, so its order is lost; give --time")
    return "source" if (changes or 0) > rows / 10 else "hash(source)"


def _in_order(
    table: Table, reading: Reading, campaigns: Names, arms: Names, levels: list[Names]
) -> str:
    row, rewards = f"{table.rows}.rowid", read_rewards(table)
    if "time" in table:
        time = read_times(table, "time", reading.clock)
    else:
        time = f"{ORIGIN_MS} + 1000 * {row}"
        table.notes.append("With no times, the rows are taken in order, a second apart.")
    propensity = "NULL"
    if "propensity" in table:
        propensity = table.read("propensity", PROBABILITY._replace(may_be_missing=True))
        if 0 < (blanks := table.count(f"is_missing({table['propensity']})")) < len(table):
            table.notes.append(
                f"No propensity is given in {blanks:,} of the rows. In a campaign that has some, a "
                "policy takes those rows as they were."
            )
    numbers = [table.read_numbers(feature_key(name), NUMBER) for name in reading.numeric]
    columns = [
        f"{row} AS source, {campaigns.code} AS campaign, {arms.code} AS arm, {time} AS time_ms",
        f"({rewards.is_clicked}) AS is_clicked, ({rewards.amount})::DOUBLE AS reward",
        f"coalesce({propensity}, 'nan'::DOUBLE) AS propensity",
        *(f"coalesce({own.code}, {NO_LEVEL}) AS levels{n}" for n, own in enumerate(levels)),
        *(f"coalesce({own}, 'nan'::DOUBLE) AS numbers{n}" for n, own in enumerate(numbers)),
        *(f"{table[key]} AS {key}" for key in ("eligible", "visitor") if key in table),
    ]
    joins = " ".join(each.join for each in (campaigns, arms, *levels))
    with table.space.showing("Sorting"):
        return table.space.create(
            f"SELECT {', '.join(columns)} FROM {table.rows} {joins} "
            f"ORDER BY campaign, time_ms, {_order_of_ties(table)}"
        )


def _without_sticky_returns(table: Table, ordered: str) -> str:
    """Where visitors keep their arm, only a first visit is random. Counting the rest would credit
    an arm with the luck of having been given a keen visitor."""
    space = table.space
    returns = space.create(
        f"""SELECT rowid AS position, campaign, visitor, propensity,
            arm = lag(arm) OVER (PARTITION BY campaign, visitor ORDER BY rowid) AS is_same
        FROM {ordered} WHERE NOT is_missing(visitor) QUALIFY is_same IS NOT NULL"""
    )
    # Above 0 for one who keeps an arm more than halfway from chance to always.
    visitors = space.create(
        f"""SELECT campaign, visitor, count(*) AS visits,
            avg(2 * is_same::INT - 1 - if(isnan(propensity), even, propensity)) AS loyalty
        FROM {returns} JOIN (SELECT campaign, 1 / (1 + max(arm)) AS even FROM {ordered} GROUP BY 1)
            USING (campaign) GROUP BY 1, 2"""
    )
    sticky = f"""SELECT campaign FROM {visitors}
        GROUP BY 1 HAVING sum(visits) >= {FEWEST_RETURNS} AND avg(loyalty) > 0"""
    # One id may stand for all who have none.
    repeats = f"""SELECT position FROM {returns} JOIN {visitors} USING (campaign, visitor)
        WHERE campaign IN ({sticky}) AND (visits < {FEWEST_RETURNS} OR loyalty > 0)"""
    if not (count := space.one(f"SELECT count(*) FROM ({repeats})")[0]):
        return ordered
    table.notes.append(
        f"Visitors keep their arm, by {table.name_of('visitor')!r}, so only their first "
        f"impressions were random. The {count:,} later ones are left out."
    )
    return space.create(f"SELECT * FROM {ordered} WHERE rowid NOT IN ({repeats}) ORDER BY rowid")


def _fetched(table: Table, ordered: str) -> Iterator[dict[str, Any]]:
    [count] = table.space.one(f"SELECT count(*) FROM {ordered}")
    columns = "* EXCLUDE visitor" if "visitor" in table else "*"
    for start in range(0, count, _FETCHED):
        table.space.show("Storing", start / count)
        part = f"SELECT {columns} FROM {ordered} WHERE rowid >= ? AND rowid < ?"
        yield table.space.run(part, start, start + _FETCHED).fetchnumpy()


def _records(columns: dict[str, Any], dtype: np.dtype[Any]) -> Records:
    records = np.zeros(len(columns["arm"]), dtype)
    for name in ("time_ms", "arm", "is_clicked", "reward", "propensity"):
        records[name] = columns[name]
    for name in ("levels", "numbers"):
        for number in range(records[name].shape[1]):
            records[name][:, number] = columns[f"{name}{number}"]
    return records


def _mark_eligible(
    table: Table, records: Records, columns: dict[str, Any], arms: Names, case: Case
) -> None:
    campaigns, starts = np.unique(columns["campaign"], return_index=True)
    for campaign, rows in zip(
        campaigns, np.split(np.arange(len(records)), starts[1:]), strict=True
    ):
        if len(names := arms.by_group[campaign]) > MOST_ARMS:
            continue
        eligible = eligible_arms(columns["eligible"][rows].tolist(), names, case)
        if len(odd := rows[~eligible[np.arange(len(rows)), records["arm"][rows]]]):
            why = f"does not list the arm that was shown, {names[records['arm'][odd[0]]]!r}"
            raise table.fault(int(columns["source"][odd[0]]), "eligible", why)
        bits = np.packbits(eligible, axis=1)
        records["eligible"][rows, : bits.shape[1]] = bits
