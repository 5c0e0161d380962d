"""Every campaign's newest decision and its history. One thread notes, and any may read."""

import threading
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from heapq import nsmallest

from smcbandit.results.row import Row
from smcbandit.server.page.history import ShareHistory
from smcbandit.server.page.views import Detail, Listing
from smcbandit.wire.decisions import Decision

_CHARTED_ARMS = 8
_LIVE_MS = 3_600_000  # campaigns with traffic this recent are listed first
# What people type for these, and the accents and vowel marks of Latin, Greek, Hebrew and Arabic.
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u0131łøđ", "''\"\"-ilod")
_MARKS = dict.fromkeys([*range(0x300, 0x370), *range(0x5B0, 0x5BE), *range(0x64B, 0x660)])
_FOLDING = _AS_TYPED | _MARKS


@dataclass
class _Entry:
    decision: Decision
    history: ShareHistory = field(default_factory=ShareHistory)
    impressions: int = 0
    grew_ms: int = 0
    _summary: tuple[Decision, bool, Row, str] | None = None

    def summary(self, now_ms: int) -> tuple[Row, str]:
        """Its row, and the text to search. Worked out only when someone is looking."""
        decision, known = self.decision, self._summary
        is_stale = decision.expires_ms < now_ms
        if known is None or known[0] is not decision or known[1] != is_stale:
            names = (f"{name}\n{arm.text or ''}" for name, arm in decision.arms.items())
            text = _folded("\n".join([decision.campaign_id, *names]))
            known = self._summary = decision, is_stale, Row.of(decision, now_ms), text
        return known[2], known[3]


class Board:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()

    def note(self, campaign_id: str, decision: Decision | None) -> None:
        with self._lock:
            if decision is None:
                self._entries.pop(campaign_id, None)
                return
            entry = self._entries.get(campaign_id) or _Entry(decision)
            self._entries[campaign_id], entry.decision = entry, decision
            if decision.status != "scheduled":
                entry.history.add(decision)
            if (total := sum([a.impressions for a in decision.arms.values()])) != entry.impressions:
                entry.impressions, entry.grew_ms = total, decision.ts_ms

    def listing(self, search: str, only: str, count: int, now_ms: int) -> Listing:
        """Those with every word of `search`. `only` is a verdict's kind, "trouble" or "all"."""
        with self._lock:
            entries = list(self._entries.values())
        words, counts, found = set(_folded(search).split()), Counter[str](), []
        for entry in entries:
            row, text = entry.summary(now_ms)
            if not words or all(word in text for word in words):
                filters = ["all", row.verdict.kind, *["trouble"] * bool(row.troubles)]
                for each in filters:
                    counts[each] += 1
                if only in filters:
                    found.append((entry.grew_ms < now_ms - _LIVE_MS, -row.impressions, row.id, row))
        return Listing([each[-1] for each in nsmallest(count, found)], counts)

    def detail(self, campaign_id: str, now_ms: int) -> Detail | None:
        with self._lock:
            if (entry := self._entries.get(campaign_id)) is None:
                return None
            decision, history = entry.decision, entry.history
            times_ms, shares = history.times_ms.copy(), history.busiest(_CHARTED_ARMS)
        return Detail.of(decision, now_ms, times_ms, shares)


def _folded(text: str) -> str:
    """So that a search for "cafe" finds "Café"."""
    return unicodedata.normalize("NFKD", text).casefold().translate(_FOLDING)
