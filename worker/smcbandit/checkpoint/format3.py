"""The format that this release writes: a `Snapshot`, with one section for each component.

The live class of the same name says what each field means. A record that is as it was in format 2
is taken from there; to change one, define it here, and convert it in `upgrade.py`.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct, field

from smcbandit.arrays import Bools, Floats, Int32s, Ints, Keys
from smcbandit.checkpoint import format2
from smcbandit.checkpoint.format2 import ColumnPrior, LogNormal, Shape

DelayCurve = format2.DelayCurve
Encoder = format2.Encoder
BetaModel = format2.BetaModel
Horizon = format2.Horizon
Ledger = format2.Ledger
TrafficMix = format2.TrafficMix


class AdaptivePrior(Shape):
    level_mean: float
    level_sd: float
    shared_context_drift: float
    cycle_sd: float
    cycle_memory_days: float
    jump_sd: float
    level_jump_sd: float
    context_jump: tuple[float, float]
    wear_means: tuple[float, float]
    wear_sds: tuple[float, float]
    screens_surges: bool
    arm_spread: LogNormal
    shared_context_spread: LogNormal
    context_spread: LogNormal
    arm_drift: LogNormal
    level_drift: LogNormal
    jump_rate: LogNormal
    excess_dispersion: LogNormal
    wander_days: float
    wander_lives: float
    dispersion_rounds: float


class Hyperparameters(format2.Hyperparameters):
    prior: AdaptivePrior
    new_jumps: Floats
    rounds: int


class Pool(Shape):
    counts: Floats
    sites: Floats


class Wear(Shape):
    days: Floats


class ArmFilter(Shape):
    rng: np.random.Generator
    hyper: Hyperparameters
    gaussians: format2.Gaussians
    log_weights: Floats
    pool: Pool
    wear: Wear
    round: format2.Round | None
    quiet_days: float
    fading: float
    resamples: int


class Rows(Shape):
    columns: Ints
    values: Floats


class ContextEffects(Shape):
    prior: AdaptivePrior
    features: list[str]
    groups: Ints
    num_columns: int
    evidence: Floats
    totals: Floats
    means: Floats
    spreads: Floats
    roots: Floats
    drifted: Floats
    waiting: list[tuple[Ints, Rows, Floats, Floats]]
    waiting_clicks: float


class Surges(Shape):
    windows: Floats
    history: Floats


class AdaptiveModel(Shape, tag="adaptive"):
    filter: ArmFilter
    contexts: ContextEffects
    surges: Surges
    lifts: Floats
    steps: int


class ParticleFilter(format2.Filter):
    link: str
    ess_threshold: float
    usual_prior: ColumnPrior
    feature_priors: dict[str, ColumnPrior]
    cloud: format2.Cloud
    history: format2.History
    rules: list[format2.Restriction]


class StaticFilter(ParticleFilter, tag="static"):
    moves: int | None


class DynamicFilter(ParticleFilter, tag="dynamic"):
    drift: float
    round_started_ms: int | None
    at_round_start: tuple[Floats, Floats, int] | None
    drifted_variance: float
    resampled_in_round: bool


Model = AdaptiveModel | DynamicFilter | StaticFilter | BetaModel


class ColumnTraffic(Shape):
    impressions: Floats
    seen_ms: Ints
    as_of_ms: int


class ArmDelays(Shape):
    ages_ms: Ints
    counts: Floats
    modes: tuple[Floats, Floats]
    log_rates: Floats
    unfitted: float
    as_of_ms: int


class ConversionRates(Shape):
    model: AdaptiveModel
    delays: ArmDelays


class Tails(Shape):
    sums: Floats
    largest: Floats


class EventValues(Shape):
    model: AdaptiveModel
    tails: Tails
    kinds: Floats
    latest: Floats
    unit: float
    first: list[tuple[int, float]] | None


class Factors(Shape):
    arms: list[str]
    conversions: ConversionRates | None = None
    click_values: EventValues | None = None
    conversion_values: EventValues | None = None


class BanditState(Shape):
    spec: format2.RawSpec
    encoder: Encoder
    model: Model
    arms: list[str]
    untried: dict[str, str]
    traffic: TrafficMix
    column_traffic: ColumnTraffic
    horizon: Horizon
    factors: Factors


class ArmRecord(format2.Totals):
    account: format2.Account
    is_idle: bool
    conversions: int
    total_value: float
    recent_conversions: format2.RecentRate


class ArmTable(Shape):
    records: dict[str, ArmRecord]
    winner: str | None
    audited_ms: int


class Blocks(Shape):
    values: list[tuple[float, float]]
    doublings: int
    clicks_in_last: int


class Maturity(Shape):
    passed: dict[str, Floats]


class ShadowGain(Shape):
    impressions: list[float]
    values: list[float]
    squared_values: list[float]
    blocks: Blocks
    returns: list[float]


class Comparison(format2.Comparison):
    blocks: Blocks
    maturity: Maturity
    shadow: ShadowGain


class Campaign(Shape):
    bandit: BanditState
    arms: ArmTable
    comparison: Comparison
    phase: Literal["scheduled", "active", "ended"]
    spec_error: str | None
    learned_ms: int
    deleted_ms: int
    wait_ms: int
    errors: int


class Cell(NamedTuple):
    campaign_id: str
    arm_id: str
    segment: format2.Segment
    learns: bool
    in_holdout: bool | None
    wait_ms: int
    weight: float | None


class Cells(Shape):
    by_number: Mapping[int, Cell] = {}
    last_used_ms: dict[int, int] = {}
    free: list[int] = []


class MisplacementRate(Shape):
    misplaced: float
    events: float
    is_high: bool


class Event(format2.Event, array_like=True, gc=False):
    value: float | None = None
    conversion_id: str | None = None
    served: tuple[float | None, list[str] | None, int | None] | None = None


class Suspect(Shape):
    event: Event
    stamps: list[int]


class Quarantine(Shape):
    trusted_ms: int
    suspects: list[Suspect]


class InputTime(Shape):
    clock: format2.InputClock
    quarantine: Quarantine


class EventTime(Shape):
    inputs: dict[str, InputTime] = {}
    watermark_ms: int = 0
    horizon_ms: int = 0


class IdScope(Shape):
    is_global: bool = False
    former_until_ms: int = 0


class WaitingBlock(Shape):
    outcome: str
    number: int
    keys: Keys
    times: Ints
    offsets: Ints
    values: Floats
    is_copy: Bools
    names: dict[int, tuple[str, str, str | None]]  # by row


class IdBlock(Shape):
    outcome: str  # the input whose join holds it
    table: Literal["trials", "matched"]
    keys: Keys
    times: Ints
    cells: Int32s


class Owed(Shape):
    by_arm: dict[tuple[str, str], float]
    total: float
    variance: float


class Probe(Shape):
    suspects: list[tuple[str, str]]
    from_ms: int
    from_owed: float
    answer: tuple[float, int] | None
    is_proved: bool


class OutageGuard(format2.ClickFeed):
    aside_impressions: dict[int, float]  # type: ignore[assignment]
    owed: Owed
    probe: Probe | None
    patience_ms: int


class ClickExposure(Shape, tag="clicks"):
    delays: DelayCurve
    ledger: Ledger


class ConversionExposure(Shape, tag="conversions"):
    through_ms: int
    heard_ms: int
    arrivals: list[tuple[int, int]]
    stages: list[dict[int, dict[int, tuple[int, int]]]]
    delays_ms: dict[int, tuple[int, int]]


Exposure = ClickExposure | ConversionExposure


class OutcomePipeline(Shape):
    exposure: Exposure
    guard: OutageGuard


class PendingCounts(Shape):
    since_ms: int
    through_ms: int
    counts: format2.Counts
    pool_for_ms: int
    conversions: format2.Counts
    values: dict[str, list[tuple[int, float | None]]]


class Part(Shape, kw_only=True):
    campaigns: dict[str, Campaign] = {}
    ids: list[IdBlock] = []
    waiting: list[WaitingBlock] = []


class Snapshot(Part, kw_only=True):
    """All of one partition's state. An empty one is that of a first run.

    A checkpoint's head has the fields of a `Part` in the `parts` that it names. An export has none.
    """

    origin: dict[str, str] = {}  # what the offsets refer to: cluster, topics and partition
    offsets: dict[str, int] = {}  # the next to read; this and the next two are by input
    lost: dict[str, int] = {}  # records that retention took unread
    misplacement: dict[str, MisplacementRate] = {}
    time: EventTime = field(default_factory=EventTime)
    id_scope: IdScope = field(default_factory=IdScope)
    outcomes: dict[str, OutcomePipeline] = {}  # by the outcome's input
    cells: dict[str, Cells] = {}  # likewise
    updates: dict[str, PendingCounts] = {}  # by campaign
    rejected: dict[str, int] = {}  # by reason, of this release or an earlier
    memory_bytes: int = 0  # what it takes of a worker's budget, if that is known
    parts: list[str] = []


class Summary(Struct):
    """Enough of a `Snapshot` to choose between several, and to know whether it will fit."""

    origin: dict[str, str]
    offsets: dict[str, int]
    parts: list[str]
    memory_bytes: int
