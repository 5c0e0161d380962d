"""The particle filter over the arms: absorb counts at every step; resample, move and drift between
rounds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.adaptive.dynamics import pass_time
from smcbandit.bandit.adaptive.gaussians import SHARED_SIZE, Gaussians
from smcbandit.bandit.adaptive.hyperparameters import Hyperparameters
from smcbandit.bandit.adaptive.jumps import Jumps, plan_jumps
from smcbandit.bandit.adaptive.kernels import is_finite, logit_moments, swap_prior
from smcbandit.bandit.adaptive.pool import CONTEXT, EXPOSURE, Pool
from smcbandit.bandit.adaptive.prior import Prior
from smcbandit.bandit.adaptive.rounds import Round
from smcbandit.bandit.adaptive.sampling import draw_intercepts
from smcbandit.bandit.adaptive.watchers import appoint_watchers
from smcbandit.bandit.adaptive.wear import Wear
from smcbandit.smc.resampling import systematic
from smcbandit.smc.weights import effective_sample_size, normalise

RESAMPLE_BELOW = 0.5  # of the particles, in effective sample size
_LONGEST_QUIET_DAYS = 7.0


class Logits(NamedTuple):
    """Of each arm, for a visitor with no context."""

    means: Floats
    variances: Floats


@dataclass(eq=False)
class ArmFilter:
    rng: np.random.Generator
    hyper: Hyperparameters
    gaussians: Gaussians
    log_weights: Floats
    pool: Pool
    wear: Wear
    round: Round | None = None
    quiet_days: float = 0.0  # in which no jump has yet been tried
    fading: float = 0.0
    resamples: int = 0

    @classmethod
    def from_prior(cls, rng: np.random.Generator, num_particles: int, prior: Prior) -> Self:
        hyper = Hyperparameters.from_prior(rng, num_particles, prior)
        gaussians = Gaussians.from_prior(num_particles, prior)
        log_weights = np.zeros(num_particles)
        return cls(rng, hyper, gaussians, log_weights, Pool.empty(gaussians), Wear.unworn(0))

    @property
    def weights(self) -> Floats:
        return normalise(self.log_weights)

    @property
    def num_arms(self) -> int:
        return int(self.gaussians.offset.shape[1])

    @property
    def noise_size(self) -> int:
        """How many standard normal values one draw takes."""
        return SHARED_SIZE + self.num_arms

    def logits(self, weights: Floats) -> Logits:
        return Logits(*logit_moments(self.gaussians.blocks, self.wear.design(), weights))

    def add_arm(self, exposure: float, clicks: float) -> None:
        """With a prior that is worth those counts."""
        for part in (self.hyper, self.pool, self.wear):
            part.add_arm()
        self.gaussians.add_arm(self.hyper.arm_variance[:, -1])
        if exposure:
            self.pool.counts[-1] = exposure, clicks, 0.0
            self._fit(np.array([self.num_arms - 1]))

    def remove_arm(self, arm: int) -> None:
        for part in (self.hyper, self.gaussians, self.pool, self.wear):
            part.remove_arm(arm)

    def advance(self, now_ms: int, shortest_round_ms: int, is_quiet: bool) -> float:
        """Ends the round if it is over. Returns the days by which the coefficients have aged."""
        if self.round is None:
            self.round = Round(now_ms)
        elif self.round.is_over(now_ms, shortest_round_ms):
            days = self.round.days_until(now_ms)
            self._between_rounds(days, (self.round.started_ms, now_ms), is_quiet)
            self.round = self.round.next(now_ms)
            return days
        elif self.quiet_days and not is_quiet:
            self._between_rounds(0.0, (now_ms, now_ms), is_quiet=False)
        return 0.0

    def absorb(self, arms: Ints, offsets: Floats, counts: Floats, logits: Logits) -> None:
        """Call `advance` first. `offsets` are what each count's context adds to its logit."""
        assert self.round
        self.pool.add(arms, offsets, counts, logits)
        # Arms' clicks that all came first would drag the fit with them.
        self._fit(self.rng.permutation(np.flatnonzero(np.bincount(arms))))
        if self.round.add(*counts.sum(axis=0).tolist()):
            self._fit(np.tile(np.flatnonzero(self.pool.counts[:, :CONTEXT].any(axis=1)), 2))
        if not is_finite(self.gaussians.blocks, self.log_weights):
            raise FloatingPointError("the filter has a value that is not finite")

    def shift(self, common: float, moves: Floats) -> None:
        """Moves the arms' logits, without changing how well any count fits."""
        self.gaussians.shift(common, moves)
        self.pool.shift(moves)

    def adjust(self, arms: Ints, centres: Floats, moves: Floats, scales: Floats) -> None:
        shifts = centres * (1 - scales) + moves
        self.gaussians.map_logits(arms, self.wear.design(), shifts, scales)
        self.pool = Pool.empty(self.gaussians)  # its sites can no longer be divided out

    def draw(self, noise: Floats, uniform: float) -> Floats:
        """(1 + arms, draws) from (noise_size, draws): the level, then each arm's own."""
        particles = systematic(self.weights, noise.shape[1], uniform)
        return draw_intercepts(self.gaussians.blocks, self.wear.design(), particles, noise)

    def _fit(self, arms: Ints) -> None:
        design, dispersion = self.wear.design(), self.hyper.dispersion
        self.log_weights += self.pool.fit(self.gaussians, design, dispersion, arms)

    def _between_rounds(self, days: float, span: tuple[int, int], is_quiet: bool) -> None:
        """Whatever is random waits for the next counts, so that quiet shares do not flap."""
        self.wear.add_round(days, self.pool.counts[:, EXPOSURE])
        self.pool = Pool.empty(self.gaussians)
        self.quiet_days += days
        jumps = Jumps.none(*self.gaussians.offset.shape)
        if not is_quiet or self.quiet_days >= _LONGEST_QUIET_DAYS:
            jumps = self._renew_particles(self.quiet_days) or jumps
            self.quiet_days = 0.0
        if days > 0 or jumps.arms.any() or jumps.level.any():
            pass_time(self.gaussians, self.hyper, jumps, days, span)

    def _renew_particles(self, days: float) -> Jumps | None:
        uniforms = self.rng.random(len(self.log_weights))
        weights, watchers = appoint_watchers(self.weights, self.hyper.jumped_arms, uniforms)
        if effective_sample_size(weights) < RESAMPLE_BELOW * len(weights):
            self._resample(weights, np.flatnonzero(~watchers))
            self._move_spreads()
        jumps = None
        if days > 0:
            self.fading = float(weights @ (self.hyper.arm_fading + self.hyper.jump_rate))
            self.hyper.wander_rates(self.rng, days)
            hazard = self.hyper.jump_rate * days
            plan = plan_jumps(self.rng, weights, hazard, self.num_arms, watchers)
            self._copy_particles(plan.parents, plan.scouts)
            weights, jumps = plan.weights, plan.jumps
        self.log_weights = np.log(np.maximum(weights, np.finfo(float).tiny))
        return jumps

    def _resample(self, weights: Floats, among: Ints) -> None:
        """Evens out the `weights` of those particles, in place."""
        self._copy_particles(
            among[systematic(weights[among], len(among), self.rng.random())], among
        )
        weights[among] = weights[among].mean()
        self.resamples += 1

    def _move_spreads(self) -> None:
        """Redraws the spread given a draw of the arms, then swaps the arms' prior to match."""
        blocks, everyone = self.gaussians.blocks, np.arange(len(self.log_weights))
        noise = self.rng.standard_normal((self.noise_size, len(everyone)))
        intercepts = draw_intercepts(blocks, Wear.unworn(self.num_arms).design(), everyone, noise)
        before = self.hyper.arm_variance
        self.hyper.redraw_spread(self.rng, intercepts[1:].T)
        swap_prior(blocks, before, self.hyper.arm_variance)

    def _copy_particles(self, sources: Ints, targets: Ints) -> None:
        self.hyper.copy_particles(sources, targets)
        self.gaussians.copy_particles(sources, targets)
