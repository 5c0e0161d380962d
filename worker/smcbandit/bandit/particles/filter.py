"""What Algorithms 1 and 2 share: reweight, watch the ESS, and resample."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.links import LINKS
from smcbandit.bandit.particles.cloud import Cloud, ColumnPrior
from smcbandit.bandit.particles.evidence import Evidence
from smcbandit.bandit.particles.history import History
from smcbandit.bandit.particles.restrictions import HARD, Restriction, log_factor, without_arm
from smcbandit.bandit.posterior import Diagnostics
from smcbandit.bandit.spreads import LogNormal
from smcbandit.serving.rows import Rows
from smcbandit.smc.resampling import systematic
from smcbandit.smc.tempering import next_increment
from smcbandit.smc.weights import effective_sample_size, normalise
from smcbandit.wire.decisions import Importance
from smcbandit.wire.priors import ArmPrior, pseudo_counts
from smcbandit.wire.spec import Link, Spec

PARTICLES = 1000
ESS_THRESHOLD = 0.5
LEVEL_MEAN, LEVEL_SD, ARM_SPREAD = -4.0, 2.0, LogNormal(0.25, 0.7)
FEATURE_SD, FEATURE_SPREAD = 0.5, LogNormal(0.15, 1.0)
MOST_LEVELS = 64  # every count and every particle has every column
_MAX_STAGES = 500


@dataclass(eq=False, kw_only=True)
class ParticleFilter(ABC):
    """A subclass says how resampled copies are spread out again."""

    link: Link
    ess_threshold: float
    usual_prior: ColumnPrior  # of a feature's new column
    feature_priors: dict[str, ColumnPrior]  # of the features that have another
    rng: np.random.Generator
    cloud: Cloud
    log_weights: Floats
    history: History
    rules: list[Restriction]
    steps: int = 0
    resamples: int = 0

    @classmethod
    def _from_spec(cls, spec: Spec, rng: np.random.Generator, **own_fields: Any) -> Self:
        count, link = spec.particles or PARTICLES, spec.link or "logit"
        intercept, usual, shared = _column_priors(spec, LINKS[link].per_logit)
        cloud = Cloud.empty(count)
        cloud.add_column(rng, intercept)
        return cls(
            link=link,
            ess_threshold=spec.ess_threshold or ESS_THRESHOLD,
            usual_prior=usual,
            feature_priors=dict.fromkeys(spec.shared_features or [], shared),
            rng=rng,
            cloud=cloud,
            log_weights=np.zeros(count),
            history=History.empty(1),
            rules=[],
            **own_fields,
        )

    @staticmethod
    def num_bytes(spec: Spec, num_arms: int, num_columns: int) -> int:
        return 8 * (num_arms + 2) * num_columns * (spec.particles or PARTICLES)

    @staticmethod
    def most_levels(num_arms: int) -> int:
        return MOST_LEVELS

    @property
    def arm_spread(self) -> LogNormal:
        return self.cloud.priors[0].spread

    @property
    def weights(self) -> Floats:
        return normalise(self.log_weights)

    def add_column(self, feature: str, is_level: bool) -> None:
        self.cloud.add_column(self.rng, self.feature_priors.get(feature, self.usual_prior))
        self.history = self.history.with_column()

    def remove_columns(self, columns: Ints) -> None:
        for column in sorted(columns.tolist(), reverse=True):
            self.cloud.remove_column(column)
            self.history = self.history.without_column(column)
            self.rules = [
                rule._replace(column=rule.column - (rule.column > column)) for rule in self.rules
            ]

    def add_arm(self, prior: ArmPrior) -> None:
        self.cloud.add_arm(self.rng)
        if prior.mixture:
            _, num_arms, num_columns = self.cloud.effects.shape
            average_visitor, counts = (
                np.eye(1, num_columns),
                np.array([pseudo_counts(prior.mixture)]),
            )
            self.absorb(np.array([num_arms - 1]), average_visitor, counts)

    def remove_arm(self, arm: int) -> None:
        self.cloud.effects = np.delete(self.cloud.effects, arm, axis=1)
        self.history = self.history.without_arm(arm)
        self.rules = without_arm(self.rules, arm)

    def constrain(self, rules: list[Restriction]) -> None:
        """Brings in those of `rules` that are new. Raises ValueError if they cannot all hold."""
        old = self.rules
        if not (new := [rule for rule in rules if rule not in old]):
            return

        def stiffen(share: float) -> Floats:
            self.rules = old + [r._replace(softness=r.softness / share**0.5) for r in new]
            return self.history.outcomes()

        self.temper(lambda cloud: log_factor(new, cloud), stiffen, at_once=False)
        self.rules = old + new
        hard = [rule for rule in self.rules if rule.softness == HARD]
        if self.weights @ log_factor(hard, self.cloud) < -1e-3:
            raise ValueError("the hard constraints cannot all hold at once")

    def step(
        self, now_ms: int, arms: Ints, rows: Rows, counts: Floats, shortest_round_ms: int
    ) -> None:
        if len(arms):
            self.absorb(arms, rows.dense(len(self.cloud.priors)), counts)
        self.steps += 1

    def absorb(self, arms: Ints, rows: Floats, counts: Floats) -> None:
        history = self.history
        cells = history.cells_for(arms, rows)
        touched = np.unique(cells)
        before = history.outcomes(touched)
        np.add.at(history.counts, cells, counts)
        # A late click turns a miss into a click, so the misses here can be negative.
        added = history.outcomes(touched) - before
        new = Evidence(history.arms[touched], history.rows[touched], added)

        def outcomes_so_far(share: float) -> Floats:
            outcomes = history.outcomes()
            outcomes[touched] = before + share * added
            return outcomes

        # One impression cannot be divided, and then the algorithms are exactly as published.
        single = bool(np.abs(added).sum() <= 1)
        self.temper(
            lambda cloud: new.log_likelihood(LINKS[self.link], cloud), outcomes_so_far, single
        )

    def adjust(self, arms: Ints, centres: Floats, moves: Floats, scales: Floats) -> None:
        """An intercept that is under a constraint stays where that has put it."""
        bound = {arm for rule in self.rules if rule.column == 0 for arm in (rule.arm, rule.other)}
        is_free = np.array([arm not in bound for arm in arms.tolist()])
        intercepts = self.cloud.shared[:, :1] + self.cloud.effects[:, arms, 0]
        self.cloud.effects[:, arms, 0] += is_free * (moves + (scales - 1) * (intercepts - centres))

    @abstractmethod
    def rejuvenate(self, evidence: Evidence) -> None: ...

    def temper(
        self, log_gain: Callable[[Cloud], Floats], reach: Callable[[float], Floats], at_once: bool
    ) -> None:
        """Multiplies a factor into the weights, in parts if all of it would collapse them.

        Before each move, `reach` is told the share taken so far, and gives the outcomes to aim at.
        """
        count = len(self.log_weights)
        threshold = count * self.ess_threshold
        taken = 0.0
        for stages_left in reversed(range(_MAX_STAGES)):
            gain, remaining = log_gain(self.cloud), 1.0 - taken
            least_ess = 0.0 if at_once or not stages_left else threshold / 2
            increment = next_increment(self.log_weights, gain, remaining, least_ess)
            self.log_weights += increment * (gain - gain.max())
            taken = 1.0 if increment == remaining else taken + increment
            if taken < 1.0 or effective_sample_size(self.weights) < threshold:
                self.cloud = self.cloud.take(systematic(self.weights, count, self.rng.random()))
                self.log_weights = np.zeros(count)
                self.resamples += 1
                self.rejuvenate(Evidence(self.history.arms, self.history.rows, reach(taken)))
            if taken == 1.0:
                return

    def means(self) -> Floats:
        weights, cloud = self.weights, self.cloud
        return np.vstack([weights @ cloud.shared, np.tensordot(weights, cloud.effects, 1)]).T

    def draws(self, columns: Ints) -> Floats:
        particles = systematic(self.weights, max(2048, len(self.weights)), 0.5)
        return self._coefficients(particles, columns)

    def sample(self, rng: np.random.Generator, columns: Ints) -> Floats:
        chosen: Floats = self._coefficients(systematic(self.weights, 1, rng.random()), columns)[0]
        return chosen

    def importances(self) -> dict[str, Importance]:
        return {}

    def diagnostics(self) -> Diagnostics:
        ess = effective_sample_size(self.weights)
        return Diagnostics(ess, len(self.log_weights), self.steps, self.resamples)

    def _coefficients(self, particles: Ints, columns: Ints) -> Floats:
        shared, effects = self.cloud.shared[particles], self.cloud.effects[particles]
        return np.concatenate([shared[:, None], effects], axis=1)[:, :, columns]


def _column_priors(spec: Spec, per_logit: float) -> tuple[ColumnPrior, ColumnPrior, ColumnPrior]:
    """Of the intercept, of a usual feature, and of one that all arms share."""

    def prior(mean: float, sd: float, spread: LogNormal) -> ColumnPrior:
        if spec.hierarchical is False:
            return ColumnPrior(mean, 0.0, LogNormal(sd, 0.0))
        return ColumnPrior(mean, sd, LogNormal(per_logit * spread.median, spread.log_sd))

    stated = spec.intercept_mean
    level_mean = per_logit * LEVEL_MEAN if stated is None else stated
    level_sd = spec.coefficient_sd or per_logit * LEVEL_SD
    feature_sd = spec.coefficient_sd or per_logit * FEATURE_SD
    return (
        prior(level_mean, level_sd, ARM_SPREAD),
        prior(0.0, feature_sd, FEATURE_SPREAD),
        ColumnPrior(0.0, feature_sd, LogNormal(0.0, 0.0)),
    )
