"""The Beta-Bernoulli bandit: each arm has its own fixed CTR, and context plays no part."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import betaincinv, betaln, expit, logit, ndtr, softmax

from smcbandit.arrays import Floats, Ints, grown
from smcbandit.bandit.particles.restrictions import Restriction
from smcbandit.bandit.posterior import Diagnostics, fixed_noise
from smcbandit.bandit.spreads import LogNormal
from smcbandit.serving.rows import Rows
from smcbandit.wire.decisions import Importance
from smcbandit.wire.priors import ArmPrior, Component
from smcbandit.wire.spec import Link, Spec

FLAT = [Component(1.0, 1.0, 1.0)]
_MOST_LEVELS = 64  # they only name the segments of a decision
_SCORES = np.linspace(-5, 5, 41)  # where a Beta's quantiles are worked out, as normal scores
_LEAST, _MOST = 1e-300, 1 - 1e-16


@dataclass(eq=False)
class BetaModel:
    link: ClassVar[Link] = "logit"
    arm_spread: ClassVar[LogNormal] = LogNormal(np.pi / 3**0.5, 0.0)  # of the flat prior's logit
    fading: ClassVar[float] = 0.0

    priors: Floats  # (arms, components, 3): weight, alpha, beta; spare components have no weight
    counts: Floats  # (arms, 2): exposure, clicks
    num_columns: int = 1
    steps: int = 0

    @classmethod
    def from_spec(cls, spec: Spec, rng: np.random.Generator) -> Self:
        return cls(np.zeros((0, 1, 3)), np.zeros((0, 2)))

    @staticmethod
    def num_bytes(spec: Spec, num_arms: int, num_columns: int) -> int:
        return 40 * num_arms

    @staticmethod
    def most_levels(num_arms: int) -> int:
        return _MOST_LEVELS

    def add_arm(self, prior: ArmPrior) -> None:
        mixture, (num_arms, width, _) = prior.mixture or FLAT, self.priors.shape
        priors = np.tile([0.0, 1.0, 1.0], (num_arms + 1, max(width, len(mixture)), 1))
        priors[:-1, :width], priors[-1, : len(mixture)] = self.priors, mixture
        self.priors, self.counts = priors, grown(self.counts)

    def remove_arm(self, arm: int) -> None:
        self.priors = np.delete(self.priors, arm, axis=0)
        self.counts = np.delete(self.counts, arm, axis=0)

    def add_column(self, feature: str, is_level: bool) -> None:
        self.num_columns += 1

    def remove_columns(self, columns: Ints) -> None:
        self.num_columns -= len(columns)

    def constrain(self, rules: list[Restriction]) -> None:
        raise ValueError("the beta model takes no constraints")

    def step(
        self, now_ms: int, arms: Ints, rows: Rows, counts: Floats, shortest_round_ms: int
    ) -> None:
        np.add.at(self.counts, arms, counts)
        self.steps += 1

    def adjust(self, arms: Ints, centres: Floats, moves: Floats, scales: Floats) -> None:
        """For arms whose prior is one Beta. The nearest Beta to the result becomes their prior."""
        _, alpha, beta = (each[arms, 0] for each in self.posterior())
        logits = np.log(alpha / beta) + moves
        variance = scales**2 * (1 / alpha + 1 / beta)
        strength = 1 / (expit(logits) * expit(-logits) * variance)
        self.priors[arms, 0, 1] = strength * expit(logits)
        self.priors[arms, 0, 2] = strength * expit(-logits)
        self.counts[arms] = 0.0

    def posterior(self) -> tuple[Floats, Floats, Floats]:
        """Each component's weight, alpha and beta, as (arms, components)."""
        weight, alpha, beta = np.moveaxis(self.priors, 2, 0)
        exposure, clicks = self.counts[:, :1], self.counts[:, 1:]
        new_alpha, new_beta = alpha + clicks, beta + np.maximum(exposure - clicks, 0.0)
        if weight.shape[1] > 1:
            log_weight = np.log(weight, out=np.full(weight.shape, -np.inf), where=weight > 0)
            weight = softmax(log_weight + betaln(new_alpha, new_beta) - betaln(alpha, beta), axis=1)
        return weight, new_alpha, new_beta

    def means(self) -> Floats:
        return np.zeros((self.num_columns, 1 + len(self.counts)))

    def draws(self, columns: Ints) -> Floats:
        """By quantiles of fixed noise, so that the draws move smoothly with the counts."""
        weight, alpha, beta = self.posterior()
        choosing, placing = np.split(fixed_noise(2 * len(weight)), 2, axis=1)
        components = _pick(weight, ndtr(choosing))
        logits = np.zeros(components.shape)
        for arm, part in zip(*np.nonzero(weight), strict=True):
            quantiles = _logit(betaincinv(alpha[arm, part], beta[arm, part], ndtr(_SCORES)))
            own = components[:, arm] == part
            logits[own, arm] = np.interp(placing[own, arm], _SCORES, quantiles)
        return _as_coefficients(logits, len(columns))

    def sample(self, rng: np.random.Generator, columns: Ints) -> Floats:
        weight, alpha, beta = self.posterior()
        chosen = np.arange(len(weight)), _pick(weight, rng.random(len(weight)))
        return _as_coefficients(_logit(rng.beta(alpha[chosen], beta[chosen])), len(columns))

    def importances(self) -> dict[str, Importance]:
        return {}

    def diagnostics(self) -> Diagnostics:
        return Diagnostics(effective_sample_size=0.0, particles=0, steps=self.steps, resamples=0)


def _as_coefficients(logits: Floats, num_columns: int) -> Floats:
    coefficients = np.zeros((*logits.shape[:-1], 1 + logits.shape[-1], num_columns))
    coefficients[..., 1:, 0] = logits
    return coefficients


def _pick(weight: Floats, uniforms: Floats) -> Ints:
    cumulative = weight.cumsum(axis=1)
    picked: Ints = (uniforms[..., None] * cumulative[:, -1:] > cumulative).sum(axis=-1)
    return picked


def _logit(rates: Floats) -> Floats:
    logits: Floats = logit(rates.clip(_LEAST, _MOST))
    return logits
