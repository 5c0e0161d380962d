"""What the adaptive model assumes before it has data. Effects are in logits, and time in days."""

from dataclasses import dataclass

from smcbandit.bandit.spreads import LogNormal


@dataclass(frozen=True)
class Prior:
    """A model keeps its own, so a change to these values affects only new campaigns."""

    level_mean: float = -4.0  # a CTR of 1.8%
    level_sd: float = 2.0
    shared_context_drift: float = 0.1  # as a share of the level's drift
    cycle_sd: float = 0.2  # of each of the daily cycle's two amplitudes
    cycle_memory_days: float = 60.0
    jump_sd: float = 0.5
    # Wide, so that a collapse of every arm's rate is not mistaken for a change in their order.
    level_jump_sd: float = 1.5
    # What an arm's jump adds to its context effects' variance: shared, own, in spreads squared.
    context_jump: tuple[float, float] = (1.0, 20.0)
    # With an arm's age, and with its airtime.
    wear_means: tuple[float, float] = (0.0, -0.03)
    wear_sds: tuple[float, float] = (0.1, 0.17)
    screens_surges: bool = True

    arm_spread: LogNormal = LogNormal(0.4, 0.7)
    shared_context_spread: LogNormal = LogNormal(0.35, 0.7)  # this and the next, of each feature
    context_spread: LogNormal = LogNormal(0.06, 1.3)
    arm_drift: LogNormal = LogNormal(0.09, 1.7)  # standard deviation gained in one day
    level_drift: LogNormal = LogNormal(0.02, 1.9)  # beside the daily cycle
    jump_rate: LogNormal = LogNormal(1 / 60, 1.1)  # jumps a day, of each kind
    excess_dispersion: LogNormal = LogNormal(0.1, 2.0)  # beyond the binomial's 1

    # The last four forget their values over time, and over rounds too: the rates over a multiple of
    # the rounds so far, and the dispersion over a fixed number.
    wander_days: float = 100.0
    wander_lives: float = 4.0
    dispersion_rounds: float = 200.0


DEFAULT_PRIOR = Prior()
