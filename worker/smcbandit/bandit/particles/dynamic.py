"""Algorithm 2: coefficients that take a random walk, at a rate that the spec states.

The algorithm leaves it to the drift to separate resampled copies. At real click rates the drift is
far too slow for that, and the particles would collapse. So where it has not done the job, they are
moved by Metropolis, with a Gaussian fit to the round's first particles standing in for the past.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.links import LINKS
from smcbandit.bandit.particles.evidence import Evidence
from smcbandit.bandit.particles.filter import ParticleFilter
from smcbandit.bandit.particles.history import History
from smcbandit.bandit.particles.restrictions import HARD, Restriction, log_factor
from smcbandit.serving.rows import Rows
from smcbandit.smc.gaussian import Gaussian, move_like
from smcbandit.wire.priors import ArmPrior
from smcbandit.wire.spec import Spec

DRIFT = 0.03  # logits gained in an hour
HOUR_MS = 3_600_000
_ENOUGH_DRIFT = 0.25  # between two resamplings
_MOVES = 4


@dataclass(eq=False, kw_only=True)
class DynamicFilter(ParticleFilter):
    """A round is the time between two drifts. `history` holds only the current round's counts."""

    drift: float  # the sd gained in an hour
    round_started_ms: int | None = None
    at_round_start: tuple[Floats, Floats, int] | None = None  # particles, weights, number of rules
    drifted_variance: float = 0.0  # since the last resampling
    resampled_in_round: bool = False

    @classmethod
    def from_spec(cls, spec: Spec, rng: np.random.Generator) -> Self:
        usual = DRIFT * LINKS[spec.link or "logit"].per_logit
        return cls._from_spec(spec, rng, drift=usual if spec.drift is None else spec.drift)

    @property
    def fading(self) -> float:
        return 24 * (self.drift / self.arm_spread.median) ** 2

    def add_column(self, feature: str, is_level: bool) -> None:
        self._end_round()
        super().add_column(feature, is_level)

    def remove_columns(self, columns: Ints) -> None:
        self._end_round()
        super().remove_columns(columns)

    def add_arm(self, prior: ArmPrior) -> None:
        self._end_round()
        super().add_arm(prior)

    def remove_arm(self, arm: int) -> None:
        self._end_round()
        super().remove_arm(arm)

    def constrain(self, rules: list[Restriction]) -> None:
        self._begin_round()
        super().constrain(rules)

    def step(
        self, now_ms: int, arms: Ints, rows: Rows, counts: Floats, shortest_round_ms: int
    ) -> None:
        if self.round_started_ms is None:
            self.round_started_ms = now_ms
        if (elapsed_ms := now_ms - self.round_started_ms) >= max(shortest_round_ms, 1):
            self._end_round()
            self._drift(hours=elapsed_ms / HOUR_MS)
            self.round_started_ms = now_ms
        super().step(now_ms, arms, rows, counts, shortest_round_ms)

    def absorb(self, arms: Ints, rows: Floats, counts: Floats) -> None:
        self._begin_round()
        super().absorb(arms, rows, counts)

    def adjust(self, arms: Ints, centres: Floats, moves: Floats, scales: Floats) -> None:
        self._end_round()
        super().adjust(arms, centres, moves, scales)

    def rejuvenate(self, evidence: Evidence) -> None:
        separated, self.drifted_variance = self.drifted_variance >= _ENOUGH_DRIFT**2, 0.0
        self.resampled_in_round = True
        if separated or self.at_round_start is None:
            return
        particles, weights, num_old_rules = self.at_round_start
        past = Gaussian.fit(particles, weights)
        # The past already has the old soft constraints in it.
        rules = [r for n, r in enumerate(self.rules) if n >= num_old_rules or r.softness == HARD]

        def log_target(flat: Floats) -> Floats:
            cloud = self.cloud.with_flat(flat)
            fit = evidence.log_likelihood(LINKS[self.link], cloud) + log_factor(rules, cloud)
            return fit + past.log_density(flat)

        self.cloud = self.cloud.with_flat(move_like(self.rng, self.cloud.flat, log_target, _MOVES))

    def _begin_round(self) -> None:
        if self.at_round_start is None:
            self.at_round_start = self.cloud.flat, self.weights, len(self.rules)

    def _end_round(self) -> None:
        for _ in range(_MOVES if self.resampled_in_round else 0):
            self.cloud.redraw_hierarchy(self.rng)
        self.history = History.empty(len(self.cloud.priors))
        self.at_round_start, self.resampled_in_round = None, False

    def _drift(self, hours: float) -> None:
        self.drifted_variance += self.drift**2 * hours
        flat, sd = self.cloud.flat, self.drift * hours**0.5
        trial = self.cloud.with_flat(flat + self.rng.normal(0, sd, flat.shape))
        # Metropolis's rule makes the walk respect the constraints. With none, every step is taken.
        log_ratio = log_factor(self.rules, trial) - log_factor(self.rules, self.cloud)
        self.cloud.accept(trial, log_ratio, self.rng)
