"""What real visitors do: click in clumps, and tire of an arm that they see often."""

import numpy as np

from benchmarks.quality.worlds import Recipe
from smcbandit.arrays import Floats, Ints

BURST_CLICKS = 120  # a bot clicks on each of this many impressions
_MOST_WEAR = 0.5  # of an arm's first rate


def clumped_clicks(rng: np.random.Generator, shown: Ints, rates: Floats, dispersion: float) -> Ints:
    """A visitor who clicks does so a geometric number of times. The mean rate stays as given."""
    if dispersion == 1:
        return rng.binomial(shown, rates)
    each = (dispersion + 1) / 2
    visitors = rng.binomial(shown, rates / each)
    again = rng.negative_binomial(np.maximum(visitors, 1), 1 / each)
    clicks: Ints = np.minimum(visitors + again * (visitors > 0), shown)
    return clicks


class Wear:
    """Rates that fall with an arm's impressions. So each policy wears a world of its own, and so
    do the two yardsticks: an even split, and an oracle that shows what is best at the moment."""

    def __init__(self, recipe: Recipe) -> None:
        self._half_worn_after = recipe.half_worn_after
        self._impressions = np.zeros((3, recipe.num_arms))  # the policy's, the oracle's, the even

    def step(self, fresh: Floats, live: Ints, shown: Ints) -> tuple[Floats, float, float]:
        """The policy's rates, and the clicks that the oracle and the even split expect."""
        worn = _MOST_WEAR * (1 - 0.5 ** (self._impressions / self._half_worn_after))
        own, oracle, even = fresh * (1 - worn)
        total = int(shown.sum())
        self._impressions[0] += shown
        self._impressions[1, oracle.argmax()] += total
        self._impressions[2, live] += total / len(live)
        return own[None], total * float(oracle.max()), total * float(even[live].mean())
