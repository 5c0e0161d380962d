"""How coefficients change with time. Any gap is one step, and leaves a bounded variance."""

import math

import numpy as np

from smcbandit.arrays import Bools, Floats, Ints
from smcbandit.bandit.adaptive.gaussians import CYCLE, LEVEL, Gaussians, settled_block
from smcbandit.bandit.adaptive.hyperparameters import Hyperparameters
from smcbandit.bandit.adaptive.jumps import Jumps
from smcbandit.bandit.adaptive.transition import Blocks
from smcbandit.bandit.adaptive.watchers import NO_ARM
from smcbandit.smc.compiled import indices, kernel
from smcbandit.wire.durations import DAY_MS


def pass_time(
    gaussians: Gaussians, hyper: Hyperparameters, jumps: Jumps, days: float, span: tuple[int, int]
) -> None:
    """The "drift", "daily cycle" and "jumps" equations of docs/model.md, applied in place.

    The coefficients age by `days`, while the clock goes from the first of `span` to the second.
    """
    prior, kept = hyper.prior, np.exp(-0.5 * days * hyper.arm_fading)
    widths = hyper.jump_variance, prior.jump_sd**2
    _drift_arms(gaussians.blocks, kept, hyper.arm_variance, jumps.arms, *widths, hyper.jumped_arms)
    hyper.new_jumps[jumps.arms] = 1.0
    means, settled = settled_block(prior)
    gained = np.tile(2 * settled * days / prior.cycle_memory_days, (len(kept), 1))
    gained[:, LEVEL] = days * hyper.level_drift**2 + prior.level_jump_sd**2 * jumps.level
    hours = _waves(span[0]), _waves(span[1])
    gaussians.drift_shared(*_shared_drift(settled, gained, means, *hours))


@kernel
def _drift_arms(
    blocks: Blocks,
    drift_kept: Floats,
    variance: Floats,
    jumps: Bools,
    jump_variance: Floats,
    new_width: float,
    jumped_arms: Ints,
) -> None:
    """arm = kept * arm + noise, where the noise makes up the variance that it has with no data."""
    _, _, offset, loading, residual = blocks
    num_particles, num_arms, size = loading.shape
    for particle in range(num_particles):
        num_jumped = 0
        for arm in range(num_arms):
            kept, old_width = drift_kept[particle], jump_variance[particle, arm]
            jump_variance[particle, arm] = old_width * kept**2
            if jumps[particle, arm]:
                kept, jump_variance[particle, arm], num_jumped = 0.0, new_width, num_jumped + 1
                jumped_arms[particle] = arm if num_jumped == 1 else NO_ARM
            offset[particle, arm] *= kept
            for j in indices(size):
                loading[particle, arm, j] *= kept
            widened = jump_variance[particle, arm] - old_width
            noise = variance[particle, arm] * (1 - kept**2) + widened
            residual[particle, arm] = residual[particle, arm] * kept**2 + max(noise, 0.0)


@kernel
def _shared_drift(
    settled: Floats, gained: Floats, means: Floats, old_hour: Floats, new_hour: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each particle's transition, shift and noise, from the variance that it has `gained`."""
    num_particles, size = gained.shape
    transition = np.zeros((num_particles, size, size))
    shift, noise = np.zeros((num_particles, size)), np.zeros((num_particles, size))
    for particle in range(num_particles):
        for i in range(size):
            kept = math.exp(-0.5 * gained[particle, i] / settled[i])
            transition[particle, i, i], noise[particle, i] = kept, settled[i] * (1 - kept**2)
            shift[particle, i] = (1 - kept) * means[i]
        kept = transition[particle, LEVEL, LEVEL]
        # The level includes the cycle, so the old hour's part comes out and the new hour's goes in.
        for wave, i in enumerate(CYCLE):
            own = transition[particle, i, i]
            transition[particle, LEVEL, i] = own * new_hour[wave] - kept * old_hour[wave]
    return transition, shift, noise


def _waves(ts_ms: int) -> Floats:
    angle = math.tau * (ts_ms % DAY_MS) / DAY_MS
    return np.array([math.sin(angle), math.cos(angle)])
