"""What every model does. It knows arms and columns only by their positions."""

from typing import Protocol, Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.particles.restrictions import Restriction
from smcbandit.bandit.posterior import Diagnostics
from smcbandit.bandit.spreads import LogNormal
from smcbandit.serving.rows import Rows
from smcbandit.wire.decisions import Importance
from smcbandit.wire.priors import ArmPrior
from smcbandit.wire.spec import Link, Spec


class Model(Protocol):
    """A dataclass whose fields are all its state, its prior included. It starts with no arm, and
    with one column: the intercept."""

    @classmethod
    def from_spec(cls, spec: Spec, rng: np.random.Generator) -> Self: ...

    @staticmethod
    def num_bytes(spec: Spec, num_arms: int, num_columns: int) -> int:
        """The size of the arrays that grow with arms and columns."""

    @staticmethod
    def most_levels(num_arms: int) -> int:
        """Of one feature, that it can learn from without holding a worker up."""

    @property
    def link(self) -> Link: ...

    @property
    def arm_spread(self) -> LogNormal:
        """The prior of the sd of the arms' intercepts, about their shared level."""

    @property
    def fading(self) -> float:
        """The share of what it knows of the arms that it loses in a day."""

    def add_arm(self, prior: ArmPrior) -> None: ...

    def remove_arm(self, arm: int) -> None: ...

    def add_column(self, feature: str, is_level: bool) -> None:
        """A row has at most one of a feature's levels."""

    def remove_columns(self, columns: Ints) -> None: ...

    def constrain(self, rules: list[Restriction]) -> None:
        """Raises ValueError if it cannot make them all hold."""

    def step(
        self, now_ms: int, arms: Ints, rows: Rows, counts: Floats, shortest_round_ms: int
    ) -> None:
        """`counts` is (counts, 2): exposure, clicks."""

    def adjust(self, arms: Ints, centres: Floats, moves: Floats, scales: Floats) -> None:
        """Moves those arms' intercepts, and scales their doubt about the centres that they had."""

    def means(self) -> Floats:
        """(columns, 1 + arms), shared first. The intercept's are not needed, and may be zero."""

    def draws(self, columns: Ints) -> Floats:
        """(draws, 1 + arms, columns), shared first: of equal weight, and fixed until it changes.

        The first of `columns` is 0.
        """

    def sample(self, rng: np.random.Generator, columns: Ints) -> Floats:
        """One fresh draw."""

    def importances(self) -> dict[str, Importance]:
        """By feature, if it learns them."""

    def diagnostics(self) -> Diagnostics: ...
