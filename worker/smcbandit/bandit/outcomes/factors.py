"""The models that say what a click is worth. Each is opened only once it has something to learn."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from smcbandit.arrays import Floats, Ints, positions_in
from smcbandit.bandit.adaptive.model import AdaptiveModel
from smcbandit.bandit.outcomes.conversions import ConversionRates
from smcbandit.bandit.outcomes.profiles import Profile, Sampling
from smcbandit.bandit.outcomes.values import EventValues
from smcbandit.wire.decisions import Goal

Factor = Literal["conversions", "click_values", "conversion_values"]
StageCount = tuple[str, int, float, int]  # arm, stage, the clicks that passed it, their conversions
ColumnKinds = Sequence[tuple[str, bool]]

FACTORS_OF: dict[Goal, tuple[Factor, ...]] = {
    "clicks": (),
    "conversions": ("conversions",),
    "value": ("conversions", "click_values", "conversion_values"),
}
_LEAST_WORTH = 1e-12  # so that CTR still ranks arms whose clicks are worth nothing


class Timing(NamedTuple):
    """When a click's worth comes, for a visitor with no context."""

    at_once: Floats  # (arms, draws)
    by_stage: Floats  # (arms, stages, draws)


class ClickWorth(NamedTuple):
    """What one click adds to a goal."""

    whole: Profile
    variance: float = 0.0  # from one click to the next, as a share of the mean squared
    timing: Timing | None = None


@dataclass(eq=False)
class Factors:
    arms: list[str] = field(default_factory=list)  # in these models' order
    conversions: ConversionRates | None = None
    click_values: EventValues | None = None
    conversion_values: EventValues | None = None

    @property
    def opened(self) -> dict[Factor, ConversionRates | EventValues]:
        return {name: own for name in FACTORS_OF["value"] if (own := getattr(self, name))}

    def models(self, goal: Goal = "value") -> list[AdaptiveModel]:
        return [own.model for name, own in self.opened.items() if name in FACTORS_OF[goal]]

    def positions_of(self, arms: Iterable[str]) -> Ints:
        return positions_in(self.arms, list(arms))

    def open(self, name: Factor, rng: np.random.Generator, columns: ColumnKinds) -> None:
        factor = (ConversionRates if name == "conversions" else EventValues).empty(rng)
        factor.model.replace_columns(columns)
        for _ in self.arms:
            factor.add_arm()
        setattr(self, name, factor)

    def add_arm(self, name: str) -> None:
        self.arms.append(name)
        for factor in self.opened.values():
            factor.add_arm()

    def remove_arm(self, name: str) -> None:
        for factor in self.opened.values():
            factor.remove_arm(self.arms.index(name))
        self.arms.remove(name)

    def weigh(self, now_ms: int, ages_ms: Ints, counts: Sequence[StageCount]) -> Floats:
        """Returns what `ArmDelays.weights` does."""
        if not (self.conversions and counts):
            return np.zeros((len(counts), 2))
        arms, stages, *numbers = zip(*counts, strict=True)
        pairs = np.array(numbers, np.float64).T
        return self.conversions.weigh(
            now_ms, ages_ms, self.positions_of(arms), np.array(stages), pairs
        )

    def click_worth(
        self, goal: Goal, sampling: Sampling, arm_values: dict[str, float]
    ) -> ClickWorth:
        """Of the arms of `arm_values`, in that order."""
        order = self.positions_of(arm_values)
        defaults = np.array([arm_values[name] for name in self.arms]) * (goal != "conversions")
        whole, variance = Profile.of_arms(defaults), 0.0
        if goal == "value" and self.click_values:
            whole = self.click_values.draw(sampling, defaults)
            variance = self.click_values.tails.variances().overall * whole.typical**2
        whole += Profile.of_arms(np.full(len(defaults), _LEAST_WORTH))
        if goal == "clicks" or not self.conversions:
            return ClickWorth(whole[order], variance / whole.typical**2)

        rates, by_stage = self.conversions.draw(sampling)
        spread = self.conversions.model.diagnostics().dispersion or 1.0
        orders = Profile.of_arms(np.ones(len(self.arms)))
        if goal == "value" and self.conversion_values:
            orders = self.conversion_values.draw(sampling, np.ones(len(self.arms)))
            spread += self.conversion_values.tails.variances().overall
        variance += spread / rates.typical * (later := rates * orders).typical ** 2
        timing = Timing(whole.plain[order], (by_stage * orders.plain[:, None])[order])
        return ClickWorth((whole := whole + later)[order], variance / whole.typical**2, timing)
