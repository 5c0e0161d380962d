"""When weighted impressions can support an estimate of the gain, in a replay or a shadow run."""

import math

LEAST_CLICKS = 30  # effective ones: with fewer, the intervals are not to be trusted
FEWEST_RETURNS = 20  # visits after a visitor's first, to tell whether they keep their arm
_MOST_MISSING, _MISSING_SDS = 0.05, 4.0


def is_covered(count: float, weight: float, variance: float) -> bool:
    """Whether the impressions' total `weight`, which has that `variance`, is near their count."""
    doubt = _MISSING_SDS * math.sqrt(max(variance, 0.0))
    return abs(weight - count) <= max(_MOST_MISSING * count, doubt)
