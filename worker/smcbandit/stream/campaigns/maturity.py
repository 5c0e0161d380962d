"""How much of each group's worth has come so far, which the lift must allow for.

The holdout has another mix of arms. If those arms' buyers are slower, it looks worse than it is.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.bandit.outcomes.factors import Timing

MOST_STAGES = 40


class Passage(NamedTuple):
    """Clicks that have passed a stage of age, and the conversions that they had in it."""

    cell: int
    stage: int
    clicks: float
    conversions: int


class Outlook(NamedTuple):
    """What the conversions on their way will multiply the groups' ratio by, with a 95% interval."""

    estimate: float = 1.0
    low: float = 1.0
    high: float = 1.0


@dataclass
class Maturity:
    # By arm, (2, stages): the clicks that have passed each, outside the holdout and inside.
    passed: dict[str, Floats] = field(default_factory=dict)

    def add(self, arm_id: str, in_holdout: bool, stage: int, clicks: float) -> None:
        if arm_id not in self.passed:
            self.passed[arm_id] = np.zeros((2, MOST_STAGES))
        self.passed[arm_id][int(in_holdout), stage] += clicks

    def outlook(self, arms: list[str], timing: Timing | None) -> Outlook:
        nothing = np.zeros((2, MOST_STAGES))
        passed = np.array([self.passed.get(name, nothing) for name in arms])
        clicks = passed[:, :, :1]
        if timing is None or not clicks.sum(axis=0).all():
            return Outlook()
        # Those that are in a stage are halfway through it.
        passed = (passed + np.concatenate([clicks, passed[:, :, :-1]], axis=2)) / 2

        def worth(counts: Floats) -> Floats:
            """(2, draws)."""
            stages = counts[:, :, : timing.by_stage.shape[1]]
            later = np.tensordot(stages, timing.by_stage, axes=([0, 2], [0, 1]))
            total: Floats = clicks[:, :, 0].T @ timing.at_once + later
            return total

        outside, inside = worth(passed) / worth(np.broadcast_to(clicks, passed.shape))
        return Outlook(*np.quantile(inside / outside, (0.5, 0.025, 0.975)).tolist())
