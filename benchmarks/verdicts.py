"""How often "has won" is ever said of a campaign that is watched: `make benchmark-verdicts`."""

from functools import cache
from typing import cast

import numpy as np

from smcbandit.results.verdict import verdict_on
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.campaigns.lift import OUTSIDE
from smcbandit.wire.decisions import Decision
from smcbandit.wire.spec import Spec

_STEPS, _STEP_MS, _IMPRESSIONS = 100, 600_000, 2000
_RATE = 0.015
_CAMPAIGNS = 200


@cache
def _watched(gain: float, clump: int, seed: int) -> list[Decision]:
    rng, drafts = np.random.default_rng(seed), []
    campaign = Campaign.open(Spec(arms=["a", "b"]), seed, deleted_ms=0)
    for step in range(1, _STEPS + 1):
        shown = rng.multinomial(_IMPRESSIONS, list(campaign.stats().draft.allocation.values()))
        clicks = clump * rng.binomial(shown // clump, [_RATE, _RATE * (1 + gain)])
        counts = list(zip("ab", [(), ()], shown.tolist(), clicks.tolist(), strict=True))
        for arm, *_, clicked in counts:
            for _ in range(clicked):
                campaign.count_click(arm, 1000, None, OUTSIDE)
        campaign.update(step * _STEP_MS, [*counts], 0)
        drafts.append(campaign.stats().draft._replace(draws=None))
    return cast(list[Decision], drafts)  # which have all that a verdict reads


def share_won(arms: str, gain: float, clump: int = 1, campaigns: int = _CAMPAIGNS) -> float:
    """Of the campaigns, those in which one of the `arms` ever won. Arm b is better by `gain`."""
    verdicts = (map(verdict_on, _watched(gain, clump, seed)) for seed in range(campaigns))
    return (
        sum(any(v.kind == "won" and v.arm in [*arms] for v in own) for own in verdicts) / campaigns
    )


def main() -> None:
    print("| B is better by | B wins | A wins |\n|---|---|---|")
    for gain, clump in [(0.0, 1), (0.0, 3), (0.2, 1), (0.5, 1), (1.0, 1)]:
        name = f"{gain:.0%}" + f", and clicks come in clumps of {clump}" * (clump > 1)
        print(f"| {name} | {share_won('b', gain, clump):.1%} | {share_won('a', gain, clump):.1%} |")


if __name__ == "__main__":
    main()
