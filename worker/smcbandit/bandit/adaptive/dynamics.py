"""How coefficients change with time. Any gap is one step, and leaves a bounded variance."""

import math

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.bandit.adaptive.gaussians import CYCLE, LEVEL, Gaussians
from smcbandit.bandit.adaptive.hyperparameters import (
    CYCLE_MEMORY_DAYS,
    CYCLE_SD,
    JUMP_SD,
    LEVEL_JUMP_SD,
    LEVEL_MEAN,
    LEVEL_SD,
    SHARED_CONTEXT_DRIFT,
    SHARED_CONTEXT_SD,
    Hyperparameters,
)
from smcbandit.bandit.adaptive.jumps import Jumps
from smcbandit.bandit.adaptive.watchers import NO_ARM
from smcbandit.wire.durations import DAY_MS


def pass_time(
    gaussians: Gaussians, hyper: Hyperparameters, jumps: Jumps, days: float, span: tuple[int, int]
) -> None:
    """The "drift", "daily cycle" and "jumps" equations of docs/model.md, applied in place.

    The coefficients age by `days`, while the clock goes from the first of `span` to the second.
    """
    _drift_arms(gaussians, hyper, jumps, days)

    size = gaussians.shared_mean.shape[1]
    settled = np.full(size, SHARED_CONTEXT_SD**2)
    settled[CYCLE], settled[LEVEL] = CYCLE_SD**2, LEVEL_SD**2
    drifted = days * hyper.level_drift**2
    gained = np.outer(drifted, np.full(size, SHARED_CONTEXT_DRIFT**2))
    gained[:, CYCLE] = 2 * CYCLE_SD**2 * days / CYCLE_MEMORY_DAYS
    gained[:, LEVEL] = drifted + LEVEL_JUMP_SD**2 * jumps.level
    kept = np.exp(-0.5 * gained / settled)

    transition = kept[:, :, None] * np.eye(size)
    # The level includes the cycle, so the old hour's part is taken out and the new hour's put in.
    old_hour, new_hour = map(_waves, span)
    transition[:, LEVEL, CYCLE] = kept[:, CYCLE] * new_hour - kept[:, [LEVEL]] * old_hour
    shift = np.zeros_like(kept)
    shift[:, LEVEL] = (1 - kept[:, LEVEL]) * LEVEL_MEAN
    gaussians.drift_shared(transition, shift, noise=settled * (1 - kept**2))


def _drift_arms(gaussians: Gaussians, hyper: Hyperparameters, jumps: Jumps, days: float) -> None:
    num_columns = gaussians.offset.shape[2]
    kept = np.where(jumps.arms, 0.0, np.exp(-0.5 * days * hyper.arm_fading)[:, None])
    before = hyper.arm_variance(num_columns)
    hyper.jump_variance = np.where(jumps.arms, JUMP_SD**2, hyper.jump_variance * kept**2)
    for particle in np.flatnonzero(jumps.arms.any(axis=1)):
        jumped = np.flatnonzero(jumps.arms[particle])
        hyper.jumped_arms[particle] = jumped[0] if len(jumped) == 1 else NO_ARM
    noise = hyper.arm_variance(num_columns) - before * kept[:, :, None] ** 2
    gaussians.drift_arms(kept, np.maximum(noise, 0.0))


def _waves(ts_ms: int) -> Floats:
    angle = math.tau * (ts_ms % DAY_MS) / DAY_MS
    return np.array([math.sin(angle), math.cos(angle)])
