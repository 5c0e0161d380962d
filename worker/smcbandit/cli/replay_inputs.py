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

_JOINED = {"campaign": "campaign_id", "arm": "arm_id", "time": "ts_ms"} | {
    name: name for name in ("click", "value", "propensity", "eligible")
}


def replay_table(
    space: Workspace, file: Path, columns: Mapping[str, Column], reading: Reading, request: Request
) -> Report:
    attributes, described = attribute_columns(reading.attributes)
    table = Table(space, file, {**columns, **described, **_feature_columns(reading)})
    if not has_totals(table):
        return _replay_rows(file.name, table, reading, request, VALUE, Delays())
    keys = "value", "cost", "propensity", "eligible", "visitor"
    flags = [columns[key].flag for key in keys if columns[key].is_named]
    flags += ["--feature"] * bool(reading.categorical) + ["--numeric"] * bool(reading.numeric)
    if flags := flags + ["--paper"] * request.paper:
        raise ValueError(f"{flags[0]} needs a row for each impression, and {file} has totals")
    tests, stated = (
        read_tests(table, "click", attributes, reading.clock, reading.case),
        reading.dispersion,
    )
    dispersion = Dispersion(stated, stated) if stated else measure_dispersion(tests)
    evaluation = evaluate_tests(tests, dispersion, request, space.show)
    return present_totals(file.name, evaluation, dispersion, table.notes)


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
