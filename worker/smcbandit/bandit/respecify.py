"""Moves a bandit to a new spec, with all that it has learned that still means something."""

import copy
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.equivalent_counts import Normal, equivalent_counts, scores_of
from smcbandit.bandit.links import LINKS
from smcbandit.bandit.model import Model
from smcbandit.bandit.state import BanditState
from smcbandit.bandit.view import PosteriorView
from smcbandit.serving.rows import Rows
from smcbandit.serving.terms import terms_for
from smcbandit.wire.arms import ArmSpec
from smcbandit.wire.spec import Link, Spec
from smcbandit.wire.spec_changes import reason_to_rebuild

_INTERCEPT = np.zeros(1, np.int64)
_MOST_ADJUSTMENTS = 30
_CLOSE_ENOUGH = 1e-3  # of an arm's sd
_LEAST_WIDTH = 1e-6  # for particles that have collapsed


def respecify(
    old: BanditState, spec: Spec, arms: Sequence[str], seed: int, now_ms: int
) -> BanditState:
    """A new state with those of `arms` that are not retired. `old` is left as it is, also when
    this raises ValueError."""
    spec.check_floors(arms)
    arms = [name for name, arm in spec.arm_specs(arms).items() if arm.state != "retired"]
    before, after = old.spec.controls, spec.controls
    kept = [name for name in arms if name in old.arms]
    kept = [name for name in kept if after.reset_of(name) <= before.reset_of(name)]

    if after.reset_ms <= before.reset_ms and reason_to_rebuild(old.spec, spec) is None:
        return _extended(old, spec, arms, kept)
    carried = [name for name in kept if name not in old.untried]
    new = _fresh(spec, arms, carried, seed)
    _carry_rates(old, new, carried, now_ms)
    if carried:
        _carry_factors(old, new, carried)
    return new


def _extended(
    old: BanditState, spec: Spec, arms: Sequence[str], kept: Sequence[str]
) -> BanditState:
    new = copy.deepcopy(old)
    new.extend(spec)
    for name in old.arms:
        if name not in kept:
            new.remove_arm(name)
    for name in arms:
        if name not in new.arms:
            new.add_arm(name)
    return new


def _fresh(spec: Spec, arms: Sequence[str], carried: Sequence[str], seed: int) -> BanditState:
    """The `carried` arms get no stated prior, since their old rates already have it in them."""
    listed = [arm if isinstance(arm, ArmSpec) else ArmSpec(arm) for arm in spec.arms]
    priors = [None if name in carried else spec.prior_of(name) for name in spec.arm_ids]
    listed = [replace(arm, prior=prior) for arm, prior in zip(listed, priors, strict=True)]
    bare = replace(spec, prior=None, arms=[*listed])
    new = BanditState.from_spec(bare, np.random.default_rng(seed))
    for name in arms:
        if name not in new.arms:
            new.extend(bare if name in carried else spec)
            new.add_arm(name)
    new.extend(spec)
    return new


def _carry_rates(old: BanditState, new: BanditState, arms: Sequence[str], now_ms: int) -> None:
    """Gives each arm its old mean and doubt, for a visitor with no context.

    Counts come first, because they also teach the model how far apart its arms lie, and the static
    model's moves aim at its counts. What error they leave is then adjusted away.
    """
    if not arms:
        return
    view = PosteriorView(old, terms_for(old.spec, old.arms), end_ms=None)
    rates = view.rates(*view.traffic)[[old.arms.index(name) for name in arms]]
    positions = np.array([new.arms.index(name) for name in arms])
    model = new.model
    levels = model.draws(_INTERCEPT)[:, 0, 0]
    level = Normal(float(levels.mean()), float(levels.var()))
    counts = equivalent_counts(rates, model.link, level, model.arm_spread)
    new.update_rows(now_ms, positions, Rows.blank(len(arms)), counts)
    _adjust_to(rates, model, positions)


def _carry_factors(old: BanditState, new: BanditState, arms: Sequence[str]) -> None:
    """They keep each arm's overall rates, and learn the effects of context afresh."""
    new.factors = factors = copy.deepcopy(old.factors)
    for name in old.arms:
        if name not in arms:
            factors.remove_arm(name)
    for name in new.arms:
        if name not in arms:
            factors.add_arm(name)
    for model in factors.models():
        model.replace_columns(new.encoder.column_kinds(1))


def _adjust_to(rates: Floats, model: Model, arms: Ints) -> None:
    """Left in, even an error of sampling would add up over rebuilds, which all have one seed."""
    wanted_centres, wanted_widths = _centres_and_widths(rates, model.link)
    for _ in range(_MOST_ADJUSTMENTS):
        intercepts = model.draws(_INTERCEPT)[:, :, 0].T
        own = LINKS[model.link].rate(intercepts[0] + intercepts[1 + arms])
        centres, widths = _centres_and_widths(own, model.link)
        moves, scales = wanted_centres - centres, (wanted_widths / widths).clip(0.5, 2.0)
        if np.abs([moves / wanted_widths, scales - 1]).max() < _CLOSE_ENOUGH:
            return
        model.adjust(arms, centres, moves, scales)


def _centres_and_widths(rates: Floats, link: Link) -> tuple[Floats, Floats]:
    """Each arm's mean rate and sd, on the link's scale."""
    centres = scores_of(rates.mean(axis=1), link)
    function = LINKS[link]
    sds = rates.std(axis=1) / np.exp(function.log_slope(centres)) / function.per_logit
    # A small rate is about log-normal. Its plain sd grows so fast that each step would overshoot.
    widths = function.per_logit * np.sqrt(np.log1p(sds**2))
    return centres, np.maximum(widths, _LEAST_WIDTH)
