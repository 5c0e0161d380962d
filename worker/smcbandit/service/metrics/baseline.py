"""A partition's running totals, and what they have gained since this worker restored them.

Prometheus would take the small step back to a checkpoint for a counter that had restarted from
zero, and show the whole total as a spike. So every counter does start from zero.
"""

from collections.abc import Iterator

from smcbandit.stream.values import TaskStats

Key = tuple[object, ...]


class Baseline:
    def __init__(self, stats: TaskStats) -> None:
        self._restored = dict(_totals(stats))

    def gain(self, total: float, *key: object) -> float:
        """A total below the restored one has begun again, as when a campaign is made anew."""
        restored = self._restored.get(key, 0)
        return total - restored if total >= restored else total


def model_errors(stats: TaskStats) -> int:
    return sum(campaign.errors for campaign in stats.campaigns.values())


def _totals(stats: TaskStats) -> Iterator[tuple[Key, float]]:
    yield from ((("rejected", reason), count) for reason, count in stats.rejected.items())
    yield from ((("lost", source), own.lost) for source, own in stats.inputs.items())
    yield ("errors",), model_errors(stats)
    for name, campaign in stats.campaigns.items():
        yield ("steps", name), campaign.diagnostics.steps
        yield ("resamples", name), campaign.diagnostics.resamples
        for key, arm in campaign.draft.arms.items():
            for total in ("impressions", "clicks", "conversions", "total_value"):
                yield (total, name, key), getattr(arm, total)
