"""Counts the context values that could not be used. Their impressions count all the same."""

from collections import Counter

from smcbandit.stream.values import MissingCause

_CAUSES: dict[MissingCause, str] = {
    "wrong_type": "it has the wrong type; change the feature's kind, or the events",
    "too_long": "it is longer than limits.id_length",
    "too_many_levels": "only the busiest levels are kept; see limits.levels_per_feature",
    "no_room": "there is no room; see limits.model_bytes and limits.memory_bytes",
}
WHOLE_CONTEXT = ""  # in place of a feature's name
_MOST_EXAMPLES = 100
_NOTICE_MS = 60_000


class MissingContext:
    def __init__(self) -> None:
        self.counts: Counter[MissingCause] = Counter()
        self._examples: Counter[tuple[str, str, MissingCause]] = Counter()
        self._noticed_ms = -_NOTICE_MS

    def add(self, campaign_id: str, feature: str, cause: MissingCause, count: int) -> None:
        self.counts[cause] += count
        key = campaign_id, feature, cause
        if key in self._examples or len(self._examples) < _MOST_EXAMPLES:
            self._examples[key] += count

    def take_notices(self, wall_ms: int) -> list[str]:
        """At most once a minute, since the cause is seldom brief."""
        if not self._examples or 0 <= wall_ms - self._noticed_ms < _NOTICE_MS:
            return []
        self._noticed_ms = wall_ms
        examples, self._examples = self._examples, Counter()
        return [
            f"campaign {campaign_id!r}: {f'feature {feature!r}' if feature else 'the context'} "
            f"counted as missing in {count:,} impressions, because {_CAUSES[cause]}"
            for (campaign_id, feature, cause), count in examples.most_common()
        ]
