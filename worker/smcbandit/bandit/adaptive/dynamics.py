"""How coefficients change with time. Any gap is one step, and leaves a bounded variance."""

import numpy as np

from smcbandit.bandit.adaptive.gaussians import Gaussians
from smcbandit.bandit.adaptive.hyperparameters import (
    JUMP_SD,
    LEVEL_JUMP_SD,
    LEVEL_MEAN,
    LEVEL_SD,
    SHARED_CONTEXT_DRIFT,
    SHARED_CONTEXT_SD,
    Hyperparameters,
)
from smcbandit.bandit.adaptive.jumps import Jumps


def pass_time(gaussians: Gaussians, hyper: Hyperparameters, jumps: Jumps, days: float) -> None:
    """The "drift" and "jumps" equations of docs/model.md, applied in place."""
    num_columns = gaussians.offset.shape[2]

    kept = np.exp(-0.5 * days * (hyper.arm_drift / hyper.arm_spread) ** 2)[:, None]
    kept = np.where(jumps.arms, 0.0, kept)
    before = hyper.arm_variance(num_columns)
    hyper.jump_variance = np.where(jumps.arms, JUMP_SD**2, hyper.jump_variance * kept**2)
    noise = hyper.arm_variance(num_columns) - before * kept[:, :, None] ** 2
    gaussians.drift_arms(kept, np.maximum(noise, 0.0))

    is_level = np.arange(num_columns) == 0
    settled_sd = np.where(is_level, LEVEL_SD, SHARED_CONTEXT_SD)
    drift = hyper.level_drift[:, None] * np.where(is_level, 1.0, SHARED_CONTEXT_DRIFT)
    gained = days * drift**2 + LEVEL_JUMP_SD**2 * (jumps.level[:, None] & is_level)
    kept = np.exp(-0.5 * gained / settled_sd**2)
    shift = (1 - kept) * LEVEL_MEAN * is_level
    gaussians.drift_shared(kept, shift, noise=settled_sd**2 * (1 - kept**2))
