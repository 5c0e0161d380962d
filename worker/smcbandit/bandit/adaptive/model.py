"""The default model: a particle filter over the arms, beside one posterior for context.

Each is given the other's means. So the filter sees one count for each arm, however many contexts
there were, and a count's context costs only its own columns.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.adaptive.filter import ArmFilter
from smcbandit.bandit.adaptive.gaussians import SHARED_SIZE
from smcbandit.bandit.adaptive.prior import DEFAULT_PRIOR, Prior
from smcbandit.bandit.adaptive.surges import EXPECTED, SEEN, Surges, forecast_of
from smcbandit.bandit.contexts.effects import ContextEffects, Step
from smcbandit.bandit.particles.restrictions import Restriction
from smcbandit.bandit.posterior import Diagnostics, fixed_noise
from smcbandit.bandit.spreads import LogNormal
from smcbandit.serving.rows import Rows
from smcbandit.smc.weights import effective_sample_size
from smcbandit.wire.decisions import Importance
from smcbandit.wire.priors import ArmPrior, pseudo_counts
from smcbandit.wire.spec import Link, Spec

PARTICLES = 64
# A fit's work for each level grows with the square of the arms.
_FEWEST_LEVELS, MOST_LEVELS, _MOST_WORK = 256, 65_536, 50_000_000


@dataclass(eq=False)
class AdaptiveModel:
    link: ClassVar[Link] = "logit"

    filter: ArmFilter
    contexts: ContextEffects
    surges: Surges
    lifts: Floats  # (arms,): what their priors add to their logits, beside the filter's
    steps: int = 0

    @classmethod
    def from_spec(cls, spec: Spec, rng: np.random.Generator) -> Self:
        return cls.from_prior(rng, DEFAULT_PRIOR, spec.particles or PARTICLES)

    @classmethod
    def from_prior(cls, rng: np.random.Generator, prior: Prior, particles: int = PARTICLES) -> Self:
        arms = ArmFilter.from_prior(rng, particles, prior)
        return cls(arms, ContextEffects.empty(prior), Surges.empty(), np.zeros(0))

    @staticmethod
    def num_bytes(spec: Spec, num_arms: int, num_columns: int) -> int:
        a_particle = (SHARED_SIZE + 7) * num_arms + SHARED_SIZE * (SHARED_SIZE + 2)
        num_groups = min(num_columns - 1, 4 * len(spec.features) + 1)
        of_contexts = num_columns * (4 * num_arms + 2) * 9 // 8 + num_groups * num_arms**2
        return 8 * (a_particle * (spec.particles or PARTICLES) + of_contexts)

    @staticmethod
    def most_levels(num_arms: int) -> int:
        affordable = _MOST_WORK // ((num_arms + 64) * max(num_arms, 1))
        return min(max(affordable, _FEWEST_LEVELS), MOST_LEVELS)

    @property
    def arm_spread(self) -> LogNormal:
        return self.filter.hyper.prior.arm_spread

    @property
    def fading(self) -> float:
        return self.filter.fading

    def add_arm(self, prior: ArmPrior) -> None:
        self.filter.add_arm(*(pseudo_counts(prior.mixture) if prior.mixture else (0.0, 0.0)))
        self.lifts = np.append(self.lifts, math.log1p(prior.lift))
        self.contexts.add_arm()
        self.surges.add_arm()

    def remove_arm(self, arm: int) -> None:
        self._refit_contexts()
        for part in (self.filter, self.contexts, self.surges):
            part.remove_arm(arm)
        self.lifts = np.delete(self.lifts, arm)
        self._refit_contexts()

    def add_column(self, feature: str, is_level: bool) -> None:
        self.contexts.add_column(feature, is_level)

    def remove_columns(self, columns: Ints) -> None:
        self._refit_contexts()
        self.contexts.remove_columns(columns)
        self._refit_contexts()

    def replace_columns(self, kinds: Iterable[tuple[str, bool]]) -> None:
        """With new ones, as `add_column` takes them. Each arm keeps its overall rate."""
        self.remove_columns(np.arange(1, self.contexts.num_columns))
        self.contexts = ContextEffects.empty(self.contexts.prior)
        for _ in range(self.filter.num_arms):
            self.contexts.add_arm()
        for kind in kinds:
            self.add_column(*kind)

    def constrain(self, rules: list[Restriction]) -> None:
        raise ValueError("the adaptive model takes no constraints")

    def step(
        self, now_ms: int, arms: Ints, rows: Rows, counts: Floats, shortest_round_ms: int
    ) -> None:
        self.steps += 1
        days = self.filter.advance(now_ms, shortest_round_ms, is_quiet=not len(arms))
        weights, hyper = self.filter.weights, self.filter.hyper
        if days:
            self.surges.end_round()
        if days and self.contexts.features:
            gained = days * float(weights @ hyper.level_drift**2)
            fading = days * float(weights @ hyper.arm_fading)
            self.contexts.pass_time(gained, fading, hyper.take_jumps(weights))
        if len(arms):
            self._learn(now_ms, arms, rows, counts, weights)
        elif self.contexts.is_due:
            self._refit_contexts()

    def adjust(self, arms: Ints, centres: Floats, moves: Floats, scales: Floats) -> None:
        self.filter.adjust(arms, centres - self.lifts[arms], moves, scales)

    def shift(self, moves: Floats) -> None:
        """Moves each arm's logit, and leaves its doubt as it is."""
        if moves.any():
            self.filter.shift(float(moves.mean()), moves)

    def scores(self, arms: Ints, rows: Rows) -> Floats:
        """The mean logit of each arm in its row."""
        means = self.filter.logits(self.filter.weights).means
        return means[arms] + self._offsets(arms, rows)[0]

    def means(self) -> Floats:
        return self.contexts.means[: self.contexts.num_columns]

    def draws(self, columns: Ints) -> Floats:
        return self.draw(columns, fixed_noise(self.noise_size(columns)).T, uniform=0.5)

    def sample(self, rng: np.random.Generator, columns: Ints) -> Floats:
        noise = rng.standard_normal((self.noise_size(columns), 1))
        chosen: Floats = self.draw(columns, noise, rng.random())[0]
        return chosen

    def noise_size(self, columns: Ints) -> int:
        """How many standard normal values one draw takes."""
        return self.filter.noise_size + self.contexts.noise_size(columns[1:])

    def draw(self, columns: Ints, noise: Floats, uniform: float) -> Floats:
        """From `noise` that is (noise_size, draws)."""
        split = self.filter.noise_size
        draws = np.empty((1 + self.filter.num_arms, len(columns), noise.shape[1]))
        draws[:, 0] = self.filter.draw(noise[:split], uniform)
        draws[1:, 0] += self.lifts[:, None]
        if len(columns) > 1:
            self.contexts.draw(columns[1:], noise[split:], draws)
        return draws.transpose(2, 0, 1)

    def importances(self) -> dict[str, Importance]:
        return self.contexts.importances()

    def diagnostics(self) -> Diagnostics:
        weights, hyper = self.filter.weights, self.filter.hyper
        return Diagnostics(
            effective_sample_size(weights),
            len(weights),
            self.steps,
            self.filter.resamples,
            drift=float(np.exp(weights @ np.log(hyper.arm_drift))),
            dispersion=float(weights @ hyper.dispersion),
        )

    def _learn(self, now_ms: int, arms: Ints, rows: Rows, counts: Floats, weights: Floats) -> None:
        logits, contexts = self.filter.logits(weights), self.contexts
        offsets, doubts = self._offsets(arms, rows)
        dispersion = float(weights @ self.filter.hyper.dispersion)
        forecast = forecast_of(logits, arms, offsets, doubts, counts)
        is_held = self.surges.screen(now_ms, forecast, dispersion)
        if is_held.any() and contexts.prior.screens_surges:
            kept, forecast[is_held] = ~is_held[arms], 0.0
            arms, rows, counts = arms[kept], rows[kept], counts[kept]
            offsets, doubts = offsets[kept], doubts[kept]
        if contexts.features:
            whole = np.column_stack([counts.max(axis=1), counts[:, 1]]) / dispersion
            clicks = float(forecast[:, [EXPECTED, SEEN]].sum(axis=0).max()) / dispersion
            contexts.add(Step(arms, rows, whole, logits.means[arms] + offsets), clicks)
            if contexts.is_due:
                logits = logits._replace(means=logits.means + self._refit_contexts())
                offsets, _ = self._offsets(arms, rows)
        self.filter.absorb(arms, offsets, counts, logits)
        fitted = forecast_of(self.filter.logits(self.filter.weights), arms, offsets, doubts, counts)
        self.surges.explain(forecast, fitted)

    def _offsets(self, arms: Ints, rows: Rows) -> tuple[Floats, Floats]:
        """What each count's logit has that the filter's has not, and the variance of that."""
        means, variances = self.contexts.predict(arms, rows)
        return means + self.lifts[arms], variances

    def _refit_contexts(self) -> Floats | float:
        """Returns how far that has moved the filter's logits."""
        if not self.contexts.features:
            return 0.0
        common, moves = self.contexts.refit()
        self.filter.shift(float(common), moves)
        return moves
