"""Joins exported events with the production task, into a table with a row for each impression."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from smcbandit.arrays import Ints, Keys, Objects
from smcbandit.service.config.settings import Settings
from smcbandit.service.dry_run.replay import DryRun, count_files
from smcbandit.serving.features import Encoder
from smcbandit.stream.ingest.events import EventBatch
from smcbandit.tables.workspace import Workspace
from smcbandit.wire.decisions import Goal
from smcbandit.wire.inputs import Input
from smcbandit.wire.spec import Controls, Feature, Spec

_BUFFERED = 100_000
_PROMPT_SHARE = 0.9  # of the outcomes: a replay's policy waits as long as they took
_REWARDS = {
    "clicks": "if(clicked IS NULL, 0, click_value)",
    "conversions": "coalesce(conversions, 0)",
    "value": "if(clicked IS NULL, 0, coalesce(stated, click_value)) + coalesce(sales, 0)",
}


class Joined(NamedTuple):
    path: Path  # Parquet: the fields of an impression, with `click` and `value`
    goal: Goal
    categorical: list[str]
    numeric: list[str]
    click_delay_ms: int
    value_delay_ms: int  # both are from the impression
    counted: DryRun


def join_exports(
    space: Workspace,
    files: Mapping[Input, Path],
    settings: Settings,
    features: Mapping[str, Feature],
    goal: Goal | None,
) -> Joined:
    """`features` are added to those of each campaign's spec, and `goal` replaces theirs."""
    if goal == "conversions" and Input.CONVERSIONS not in files:
        raise ValueError("the goal of conversions needs a third file, of conversions")
    recorder = _Recorder(space, settings, features)
    counted = count_files(space, files, _frozen(settings), recorder)
    if not (specs := recorder.finish()):
        reason = next(iter(counted.examples.values()), None)
        why = f": one was rejected as {reason.reason}, {reason.detail}" if reason else ""
        raise ValueError(f"no impression was counted{why}; see `smcbandit dry-run`")
    if len(goals := {goal or spec.goal for spec in specs}) > 1:
        raise ValueError(f"the campaigns' goals are {' and '.join(sorted(goals))}; give --goal")
    goal, path = goals.pop(), space.new_file()
    shown, clicks, conversions = (recorder.tables[source].name for source in Input)
    space.run(
        f"""COPY (
            SELECT campaign_id, arm_id, {shown}.ts_ms, (clicked IS NOT NULL)::INT AS click,
                ({_REWARDS[goal]})::DOUBLE AS value, nullif(propensity, 0) AS propensity, eligible,
                visitor AS user_id, nullif(context, '')::JSON AS context
            FROM {shown} LEFT JOIN (
                SELECT key, trial_ms AS ts_ms, true AS clicked, nullif(value, -1) AS stated,
                    conversions, sales
                FROM {clicks} LEFT JOIN (
                    SELECT key, trial_ms AS own_ms, count(*) AS conversions,
                        sum(if(value = -1, 1, value)) AS sales
                    FROM {conversions} GROUP BY ALL) USING (key, own_ms)
                ) USING (key, ts_ms)
            ORDER BY {shown}.rowid
        ) TO ? (FORMAT parquet)""",
        str(path),
    )
    click_ms = _delay_ms(space, clicks)
    conversion_ms = 0 if goal == "clicks" else _delay_ms(space, conversions)
    numeric = [name for name, is_number in recorder.kinds.items() if is_number]
    categorical = [name for name in recorder.kinds if name not in numeric]
    return Joined(path, goal, categorical, numeric, click_ms, click_ms + conversion_ms, counted)


def _frozen(settings: Settings) -> Settings:
    """Only the counting is wanted, and frozen campaigns learn nothing."""

    def frozen(spec: Spec) -> Spec:
        return replace(spec, controls=Controls("frozen"))

    specs = {name: frozen(spec) for name, spec in settings.specs.items()}
    return replace(settings, default_spec=frozen(settings.default_spec), specs=specs)


def _delay_ms(space: Workspace, outcomes: str) -> int:
    sql = f"SELECT quantile_disc(own_ms - trial_ms, {_PROMPT_SHARE}) FROM {outcomes}"
    return max(space.one(sql)[0] or 0, 0)


class _Buffered:
    """A table that takes a few rows at a time."""

    def __init__(self, space: Workspace, **kinds: type) -> None:
        self._space, self._kinds = space, kinds
        self._columns: list[list[Any]] = [[] for _ in kinds]
        self.name = space.create_from(**self._arrays())

    def add(self, *columns: Sequence[Any]) -> None:
        for own, new in zip(self._columns, columns, strict=True):
            own += new
        if len(self._columns[0]) >= _BUFFERED:
            self.flush()

    def flush(self) -> None:
        self._space.append(self.name, **self._arrays())
        self._columns = [[] for _ in self._kinds]

    def _arrays(self) -> dict[str, Any]:
        pairs = zip(self._kinds.items(), self._columns, strict=True)
        return {name: np.array(column, kind) for (name, kind), column in pairs}


class _Recorder:
    """The task's witness."""

    def __init__(
        self, space: Workspace, settings: Settings, features: Mapping[str, Feature]
    ) -> None:
        outcome = {"key": np.uint64, "trial_ms": np.int64, "own_ms": np.int64, "value": float}
        texts = dict.fromkeys(["campaign_id", "arm_id", "visitor", "eligible", "context"], object)
        numbers = {"key": np.uint64, "ts_ms": np.int64, "propensity": float, "click_value": float}
        self.tables = {source: _Buffered(space, **outcome) for source in list(Input)[1:]}
        self.tables[Input.IMPRESSIONS] = _Buffered(space, **texts, **numbers)
        self.kinds: dict[str, bool] = {}  # the features that have had a value: whether numeric
        self._catalogue, self._features = _with_conversions(settings).catalogue(), features
        self._campaigns: dict[str, tuple[Spec, Encoder]] = {}
        self._click_value = cache(self._find_click_value)

    def impressions(self, counted: EventBatch) -> None:
        rows = []
        for event in counted:
            _, encoder = self._campaigns.get(event.campaign_id) or self._meet(event.campaign_id)
            context = dict(encoder.known_segment(event.context or {}, event.ts_ms))
            for name in context.keys() - self.kinds.keys():
                self.kinds[name] = name in encoder.numerics
            propensity, eligible, visitor = event.served or (None, None, None)
            texts = (_as_json(own) if own else "" for own in (visitor, eligible, context))
            numbers = propensity or 0.0, self._click_value(event.campaign_id, event.arm_id)
            rows.append((event.campaign_id, event.arm_id, *texts, event.key, event.ts_ms, *numbers))
        if rows:
            self.tables[Input.IMPRESSIONS].add(*zip(*rows, strict=True))

    def outcomes(
        self, source: Input, keys: Keys, trial_ms: Ints, own_ms: Ints, values: Objects
    ) -> None:
        stated = [-1.0 if own is None else own for own in values.tolist()]
        self.tables[source].add(keys.tolist(), trial_ms.tolist(), own_ms.tolist(), stated)

    def finish(self) -> list[Spec]:
        """Those of the campaigns that it met."""
        for table in self.tables.values():
            table.flush()
        return [spec for spec, _ in self._campaigns.values()]

    def _meet(self, campaign_id: str) -> tuple[Spec, Encoder]:
        spec = self._catalogue.resolve(campaign_id).spec
        encoder = Encoder.of({**spec.features, **self._features}, spec.timezone)
        self._campaigns[campaign_id] = spec, encoder
        return spec, encoder

    def _find_click_value(self, campaign_id: str, arm_id: str) -> float:
        return self._campaigns[campaign_id][0].arm_specs([arm_id])[arm_id].value or 0.0


def _with_conversions(settings: Settings) -> Settings:
    """The task has its own check of whether a goal's input is there."""
    return replace(settings, conversions=replace(settings.conversions, topic="any"))


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
