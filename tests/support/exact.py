"""The static model's posterior for two arms, by brute force on a grid."""

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from smcbandit.bandit.adaptive.prior import DEFAULT_PRIOR


def exact_logits(impressions, clicks, arm_spread):
    """The posterior means and standard deviations of arm a's logit, arm b's, and a's minus b's."""
    centre = logit((sum(clicks) + 0.5) / (sum(impressions) + 1))
    reach = 1 + 7 / np.sqrt(sum(clicks) + 1)
    middle, gap = np.meshgrid(
        np.linspace(centre - reach, centre + reach, 301), np.linspace(-5, 5, 1001), sparse=True
    )
    scores = np.linspace(-4, 4, 41)
    prior = sum(
        stats.norm.pdf(score)
        * stats.norm.pdf(
            middle, DEFAULT_PRIOR.level_mean, np.sqrt(DEFAULT_PRIOR.level_sd**2 + spread**2 / 2)
        )
        * stats.norm.pdf(gap, 0, np.sqrt(2) * spread)
        for score, spread in zip(scores, arm_spread.at(scores), strict=True)
    )
    a, b = middle + gap / 2, middle - gap / 2
    weights = (
        prior
        * stats.binom.pmf(clicks[0], impressions[0], expit(a))
        * stats.binom.pmf(clicks[1], impressions[1], expit(b))
    )
    weights /= weights.sum()
    means = np.array([(weights * value).sum() for value in (a, b, a - b)])
    squares = np.array([(weights * value**2).sum() for value in (a, b, a - b)])
    return means, np.sqrt(squares - means**2)
