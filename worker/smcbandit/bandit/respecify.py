"""Moves a bandit to a new spec, with all that it has learned that still means something."""

import copy
from collections.abc import Sequence

import numpy as np

from smcbandit.bandit.bandit import Bandit
from smcbandit.wire.spec import Spec
from smcbandit.wire.spec_changes import reason_to_rebuild


def respecify(old: Bandit, spec: Spec, arms: Sequence[str], seed: int, now_ms: int) -> Bandit:
    """A new bandit with those of `arms` that are not retired. `old` is left as it is, also when
    this raises ValueError."""
    spec.check_floors(arms)
    arms = [name for name, arm in spec.arm_specs(arms).items() if arm.state != "retired"]
    before, after = old.spec.controls, spec.controls
    kept = [name for name in arms if name in old.arms]
    kept = [name for name in kept if after.reset_of(name) <= before.reset_of(name)]

    old.drop_outlook()
    rebuilt = after.reset_ms > before.reset_ms or reason_to_rebuild(old.spec, spec) is not None
    new = Bandit.from_spec(spec, seed) if rebuilt else _extended(old, spec, kept)
    for name in arms:
        if name not in new.arms:
            new.add_arm(name)
    if rebuilt:
        _carry_rates(old, new, [name for name in kept if name not in old.untried], now_ms)
    new.idle = old.idle.intersection(arms).difference(spec.arm_ids)
    new.winner = old.winner if old.winner in kept else None
    return new


def _extended(old: Bandit, spec: Spec, kept: Sequence[str]) -> Bandit:
    new = copy.deepcopy(old)
    new.spec = spec
    new.encoder.extend(spec.features, spec.timezone)
    for feature in new.encoder.column_features()[old.encoder.num_columns - 1 :]:
        new.model.add_column(feature)
    for name in old.arms:
        if name not in kept:
            new.remove_arm(name)
    return new


def _carry_rates(old: Bandit, new: Bandit, arms: Sequence[str], now_ms: int) -> None:
    """As the counts, of an average visitor, that would leave the same mean and doubt."""
    if not arms:
        return
    rates = old.rates()[[old.arms.index(name) for name in arms]]
    mean = rates.mean(axis=1)
    impressions = mean * (1 - mean) / np.maximum(rates.var(axis=1), 1e-24)
    new.learn_rows(
        now_ms,
        arms=np.array([new.arms.index(name) for name in arms]),
        rows=new.encoder.rows([()] * len(arms)),
        counts=np.column_stack([impressions, impressions * mean]),
    )
