"""Turns a checkpoint of format 1 or 2 into format 3. It reads nothing but its arguments.

Those formats left the priors to the code, so the values of their releases are written out here.
"""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from smcbandit.checkpoint import format2 as old
from smcbandit.checkpoint import format3 as new
from smcbandit.checkpoint.envelope import as_stored
from smcbandit.checkpoint.factorising import factorise
from smcbandit.checkpoint.format2 import ColumnPrior, LogNormal

_INPUTS = "impressions", "clicks"
_TABLES: dict[str, Any] = {"impressions": "trials", "clicked": "matched"}
_EXPORTED_OFFSETS = "offsets by partition"


T = TypeVar("T")
S = TypeVar("S", bound=Struct)


def upgrade(head: old.Head, parts: Sequence[old.Part]) -> new.Snapshot:
    state, join = head.state, head.state.join
    campaigns = state.campaigns | {k: own for part in parts for k, own in part.campaigns.items()}
    tables = {"impressions": join.impressions, "clicked": join.clicked}
    rows = [
        (name, (own.keys[: own.size], own.times[: own.size], own.values[: own.size]))
        for name, own in tables.items()
    ]
    rows += [each for part in parts for each in part.rows.items()]
    quarantines = [as_stored(each, new.Quarantine) for each in state.quarantines]
    times = list(map(new.InputTime, state.clock.inputs, quarantines))
    guard = _like(
        state.click_feed, new.OutageGuard, owed=new.Owed({}, 0.0, 0.0), probe=None, patience_ms=0
    )
    exposure = new.ClickExposure(state.delays, state.ledger)
    return new.Snapshot(
        origin=_origin(head.origin),
        offsets=_by_input(state.offsets),
        lost=_by_input(state.gaps),
        misplacement=_by_input(
            [new.MisplacementRate(own.strays, own.events, own.are_many) for own in state.strays]
        ),
        time=new.EventTime(_by_input(times), state.clock.watermark_ms, join.impressions.horizon_ms),
        outcomes={"clicks": new.OutcomePipeline(exposure, guard)},
        cells={"clicks": _cells(state.cells)},
        updates={
            name: _like(own.unlearned, new.PendingCounts, conversions={}, values={})
            for name, own in campaigns.items()
            if own.unlearned and own.unlearned.counts
        },
        rejected=state.rejects.counts,
        campaigns={name: _campaign(own) for name, own in campaigns.items()},
        ids=[new.IdBlock("clicks", _TABLES[name], *columns) for name, columns in rows],
        waiting=[_waiting(join)] if join.waiting else [],
    )


def upgrade_summary(summary: old.Summary) -> new.Summary:
    offsets = _by_input(summary.state.offsets)
    return new.Summary(_origin(summary.origin), offsets, summary.parts, memory_bytes=0)


def _by_input(pair: Sequence[T]) -> dict[str, T]:
    return dict(zip(_INPUTS, pair, strict=True))


def _like(record: Struct, shape: type[S], **more: object) -> S:
    """With the fields of `record` that `shape` has too."""
    shared = {name: own for name, own in asdict(record).items() if name in shape.__struct_fields__}
    return shape(**shared | more)


def _cells(cells: old.Cells) -> new.Cells:
    by_number = {number: new.Cell(*own, weight=None) for number, own in cells.by_number.items()}
    return _like(cells, new.Cells, by_number=by_number)


def _waiting(join: old.Join) -> new.WaitingBlock:
    by_ticket = {ticket: click for own in join.waiting.values() for ticket, click in own.items()}
    clicks = [by_ticket[ticket] for ticket in sorted(by_ticket)]
    return new.WaitingBlock(
        "clicks",
        number=0,
        keys=np.array([each.key for each in clicks], np.uint64),
        times=np.array([each.ts_ms for each in clicks], np.int64),
        offsets=np.array([each.offset for each in clicks], np.int64),
        values=np.full(len(clicks), np.nan),
        is_copy=np.zeros(len(clicks), bool),
        names={row: (own.campaign_id, own.impression_id, None) for row, own in enumerate(clicks)},
    )


def _origin(origin: dict[str, str]) -> dict[str, str]:
    if _EXPORTED_OFFSETS not in origin:
        return origin
    named = [_by_input(pair) for pair in json.loads(origin[_EXPORTED_OFFSETS])]
    return origin | {_EXPORTED_OFFSETS: json.dumps(named)}


def _campaign(campaign: old.Campaign) -> new.Campaign:
    bandit, delivery, zeros = campaign.bandit, campaign.delivery, [0.0] * 3
    listed = (arm for arm in bandit.spec.get("arms", []) if isinstance(arm, dict))
    values = {str(arm["id"]): arm.get("value", 1.0) for arm in listed}
    records = {
        name: _like(
            totals,
            new.ArmRecord,
            account=delivery.accounts.get(name) or old.Account(0, 0.0, 0.0, 0.0, 0),
            is_idle=name in bandit.idle,
            conversions=0,
            total_value=totals.clicks * values.get(name, 1.0),
            recent_conversions=old.RecentRate(0.0, 0.0),
        )
        for name, totals in campaign.totals.items()
    }
    horizon = getattr(bandit.model, "horizon", old.Horizon(0.0, 0.0, 0.0, None))
    return _like(
        campaign,
        new.Campaign,
        bandit=_like(
            bandit,
            new.BanditState,
            model=_model(bandit),
            column_traffic=_column_traffic(campaign),
            horizon=horizon,
            factors=new.Factors(bandit.arms),
        ),
        comparison=_like(
            campaign.comparison,
            new.Comparison,
            blocks=new.Blocks([], 0, 0),
            maturity=new.Maturity({}),
            shadow=new.ShadowGain(zeros, zeros, zeros, new.Blocks([], 0, 0), zeros),
        ),
        arms=new.ArmTable(records, bandit.winner, delivery.as_of_ms),
    )


def _column_traffic(campaign: old.Campaign) -> new.ColumnTraffic:
    traffic, encoder = campaign.bandit.traffic, campaign.bandit.encoder

    def column_of(feature: str, level: object) -> int:
        return encoder.levels.get(feature, {}).get(str(level), 0)

    impressions = np.zeros(encoder.num_columns)
    for segment, count in traffic.impressions.items():
        impressions[[column_of(*value) for value in segment]] += count
    last_seen_ms = max((own.last_seen_ms for own in campaign.totals.values()), default=0)
    seen_ms = np.full(encoder.num_columns, last_seen_ms)
    for feature, levels in campaign.levels_seen_ms.items():
        seen_ms[[column_of(feature, level) for level in levels]] = list(levels.values())
    return new.ColumnTraffic(impressions, seen_ms, traffic.as_of_ms)


def _model(bandit: old.Bandit) -> new.Model:
    match model := bandit.model:
        case old.AdaptiveFilter():
            return factorise(model, bandit.encoder)
        case old.DynamicFilter(spec=spec):
            drift = spec.get("drift", 0.03 * _per_logit(spec))
            return _like(model, new.DynamicFilter, **_particle_priors(spec), drift=drift)
        case old.StaticFilter(spec=spec):
            return _like(model, new.StaticFilter, **_particle_priors(spec), moves=spec.get("moves"))
        case old.BetaModel():
            return model


def _per_logit(spec: old.RawSpec) -> float:
    return 0.5 if spec.get("link") == "probit" else 1.0


def _particle_priors(spec: old.RawSpec) -> dict[str, Any]:
    sd = spec.get("coefficient_sd", 0.5 * _per_logit(spec))
    pooled = ColumnPrior(0.0, sd, LogNormal(0.15 * _per_logit(spec), 1.0))
    apart, shared = ColumnPrior(0.0, 0.0, LogNormal(sd, 0.0)), ColumnPrior(0.0, sd, LogNormal(0, 0))
    return {
        "link": spec.get("link", "logit"),
        "ess_threshold": spec.get("ess_threshold", 0.5),
        "usual_prior": pooled if spec.get("hierarchical", True) else apart,
        "feature_priors": dict.fromkeys(spec.get("shared_features", []), shared),
    }
