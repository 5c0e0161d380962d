"""Replays each kind of input that `smcbandit replay` takes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from smcbandit.cli.columns import attribute_columns
from smcbandit.evaluation.past_tests import read_tests
from smcbandit.evaluation.replay.evaluate import Request, evaluate_logs, evaluate_tests
from smcbandit.evaluation.replay.log import Delays
from smcbandit.evaluation.replay.present import present, present_totals
from smcbandit.evaluation.replay.reading import Reading, feature_key, has_totals, read_logs
from smcbandit.evaluation.replay.totals import Dispersion, measure_dispersion
from smcbandit.evaluation.replay.units import CONVERSIONS, CTR, VALUE, Measure
from smcbandit.evaluation.report import Report
from smcbandit.service.config.settings import Settings
from smcbandit.service.dry_run.accounts import accounts, place_in
from smcbandit.service.dry_run.joined import join_exports
from smcbandit.tables.headers import Column
from smcbandit.tables.table import Table
from smcbandit.tables.workspace import Workspace
from smcbandit.wire.decisions import Goal
from smcbandit.wire.inputs import Input
from smcbandit.wire.spec import Feature

_PLACES = "slot", "position"  # always features, or an arm would be credited with its place
_OF_ROWS = "value", "cost", "propensity", "eligible", "visitor"  # totals have none of these
_JOINED = {"campaign": "campaign_id", "arm": "arm_id", "time": "ts_ms", "visitor": "user_id"} | {
    name: name for name in ("click", "value", "propensity", "eligible")
}


def replay_table(
    space: Workspace, file: Path, columns: Mapping[str, Column], reading: Reading, request: Request
) -> Report:
    attributes, described = attribute_columns(reading.attributes)
    unnamed = [name for name in _PLACES if name not in (*reading.categorical, *reading.numeric)]
    places = {feature_key(name): Column("--feature", [name], required=False) for name in unnamed}
    table = Table(space, file, {**columns, **described, **_feature_columns(reading), **places})
    found = (name for name in unnamed if feature_key(name) in table)
    reading = replace(reading, categorical=[*reading.categorical, *found], attributes=attributes)
    if has_totals(table):
        table.notes.append(table.describe(unused=_OF_ROWS))
        return _replay_totals(file.name, table, reading, request)
    unused = ["impressions", "text", *described] + ["value"] * (not columns["value"].is_named)
    table.notes.append(table.describe(unused))
    return _replay_rows(file.name, table, reading, request, VALUE, Delays())


def replay_exports(
    space: Workspace,
    files: Mapping[Input, Path],
    settings: Settings,
    goal: Goal | None,
    reading: Reading,
    request: Request,
) -> Report:
    features: dict[str, Feature] = dict.fromkeys(reading.categorical, "categorical")
    features |= dict.fromkeys(reading.numeric, "numeric")
    joined = join_exports(space, files, settings, features, goal)
    for name in sorted(features.keys() - {*joined.categorical, *joined.numeric}):
        raise ValueError(f"no impression has a usable {name!r} in its context")
    reading = replace(reading, categorical=joined.categorical, numeric=joined.numeric)
    columns = {key: Column("--config", [name], is_named=True) for key, name in _JOINED.items()}
    columns |= _feature_columns(reading, bare=False)
    table = Table(space, joined.path, columns, name="the joined events")
    table.notes += accounts(joined.counted, partial(place_in, files))
    name = " and ".join(dict.fromkeys(file.name for file in files.values()))
    measure = CONVERSIONS if joined.goal == "conversions" else VALUE
    delays = Delays(joined.click_delay_ms, joined.value_delay_ms)
    return _replay_rows(name, table, reading, request, measure, delays)


def _replay_totals(name: str, table: Table, reading: Reading, request: Request) -> Report:
    flags = [table.columns[key].flag for key in _OF_ROWS if table.columns[key].is_named]
    if flags := flags + ["--numeric"] * bool(reading.numeric) + ["--paper"] * request.paper:
        raise ValueError(f"{flags[0]} needs a row for each impression, and {table.name} has totals")
    features, stated = list(map(feature_key, reading.categorical)), reading.dispersion
    tests = read_tests(table, "click", reading.attributes, reading.clock, reading.case, features)
    dispersion = Dispersion(stated, stated) if stated else measure_dispersion(tests)
    evaluation = evaluate_tests(tests, dispersion, request, table.space.show)
    return present_totals(name, evaluation, dispersion, table.notes)


def _replay_rows(
    name: str, table: Table, reading: Reading, request: Request, of_values: Measure, delays: Delays
) -> Report:
    logs = read_logs(table, reading, delays)
    evaluation = evaluate_logs(logs, request, table.space.show)
    measure = of_values if logs[0].has_values else CTR
    return present(name, evaluation, measure, table.notes, request.paper)


def _feature_columns(reading: Reading, bare: bool = True) -> dict[str, Column]:
    return {
        feature_key(name): Column(flag, [*[name] * bare, f"context.{name}"], is_named=True)
        for flag, names in (("--feature", reading.categorical), ("--numeric", reading.numeric))
        for name in names
    }
