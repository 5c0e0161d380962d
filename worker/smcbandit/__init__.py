"""Sequential Monte Carlo bandits that decide which ad or headline to show."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from smcbandit.bandit.bandit import Bandit

__all__ = ["Bandit"]


def __getattr__(name: str) -> object:
    # Lazy, so that reading messages does not load SciPy and Numba.
    if name == "Bandit":
        from smcbandit.bandit.bandit import Bandit

        return Bandit
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
