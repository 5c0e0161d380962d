"""Past tests, from a table with each arm's total impressions and clicks."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from smcbandit.arrays import Ints
from smcbandit.tables.cells import NAME
from smcbandit.tables.names import Case, Names, read_groups, read_names, spelled
from smcbandit.tables.table import Table
from smcbandit.tables.times import Clock, read_times
from smcbandit.tables.totals import read_counts
from smcbandit.wire.spec import level_name

Stratum = tuple[int, str]  # a row's time, and its levels


@dataclass
class PastArm:
    name: str
    text: str
    attributes: dict[str, str]
    impressions: int = 0
    clicks: int = 0
    rows: list[tuple[Stratum, int]] = field(default_factory=list)  # with their impressions


@dataclass
class PastTest:
    name: str
    arms: list[PastArm]

    @property
    def counts(self) -> Ints:
        """(2, arms): impressions, clicks."""
        return np.array([(arm.impressions, arm.clicks) for arm in self.arms]).T

    def as_rows(self) -> list[dict[str, Any]]:
        """As `PriorModel.fit` takes them."""
        return [{"campaign_id": self.name, **vars(arm)} for arm in self.arms]


def attribute_key(name: str) -> str:
    return f"attribute {name}"


def read_tests(
    table: Table,
    clicks_key: str,
    attributes: Sequence[str],
    clock: Clock,
    case: Case,
    features: Sequence[str] = (),
) -> list[PastTest]:
    """Earliest first: by the table's times, or else by its order. Rows that name one arm are added
    up, and without names each row is an arm. `features` are the keys of what else splits rows."""
    counts = read_counts(table, "campaign", ["arm", "text"], clicks_key)
    campaigns, arms = read_groups(table, "campaign", case), Names({}, "NULL", "")
    if "arm" in table:
        table.read("arm", NAME)
        arms = read_names(table, "arm", case, campaigns)
    time = read_times(table, "time", clock) if "time" in table else "0"
    named = [name for name in attributes if attribute_key(name) in table]
    cells = [table.or_empty(key) for key in ("text", "attributes")]
    cells += [table[attribute_key(name)] for name in named]
    levels = " || chr(9) || ".join(table[key] for key in features) or "''"
    found = table.space.run(
        f"""SELECT {table.rows}.rowid, {campaigns.code}, {arms.code}, {time}, {levels},
            {counts}, {", ".join(cells)}
        FROM {table.rows} {campaigns.join} {arms.join} ORDER BY 4, 1"""
    ).fetchall()

    tests: dict[int, dict[int, PastArm]] = defaultdict(dict)
    for row, campaign, code, time_ms, level, shown, clicks, text, listed, *values in found:
        own = tests[campaign]
        if (key := len(own) if code is None else code) not in own:
            described = _as_map(table, row, listed) | dict(zip(named, values, strict=True))
            name = f"#{key + 1}" if code is None else arms.by_group[campaign][code]
            own[key] = PastArm(name, spelled(text), {k: v for k, v in described.items() if v})
        own[key].impressions += int(shown)
        own[key].clicks += int(clicks)
        own[key].rows.append(((time_ms, level), int(shown)))
    return [PastTest(campaigns.by_group[0][k], list(own.values())) for k, own in tests.items()]


def _as_map(table: Table, row: int, text: str) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text or "{}"), dict):
            return {name: level_name(own) for name, own in found.items() if own is not None}
    raise table.fault(row, "attributes", "is not a JSON object")
