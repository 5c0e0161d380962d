"""Events that have passed the checks which need no history: a batch in columns, or one alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from smcbandit.arrays import Bools, Ints, Keys, Objects
from smcbandit.wire.events import UNUSABLE
from smcbandit.wire.inputs import Input


class Served(NamedTuple):
    """How an impression's arm was chosen."""

    propensity: float | None
    eligible: list[str] | None
    visitor: int | None  # a hash of the user's id


class Event(Struct, array_like=True, gc=False):
    key: int  # a hash of the impression id, by `key_seed`
    ts_ms: int
    offset: int
    campaign_id: str  # empty in an outcome that names only its impression
    impression_id: str  # empty in a copy that has waited
    arm_id: str  # empty in all but impressions
    context: dict[str, Any] | None
    holdout: bool | None
    value: float | None = None
    conversion_id: str | None = None
    served: Served | None = None  # only if its reader was asked for it

    def describe(self, source: Input) -> str:
        kind = "" if source is Input.IMPRESSIONS else f"a {source.singular} on "
        trial = f"impression {self.impression_id!r}" if self.impression_id else "an impression"
        return kind + trial + f" of campaign {self.campaign_id!r}" * bool(self.campaign_id)


class Label(NamedTuple):
    """What many events have in common, so that each needs only a code."""

    campaign_id: str
    arm_id: str
    holdout: bool | None


_DTYPES = np.uint64, np.int64, np.int64, np.int64, *[np.object_] * 5


@dataclass
class EventBatch:
    """Each stage screens whole columns, and runs Python only for the events that stand out."""

    labels: Sequence[Label]  # by code; all the rest have a row for each event
    keys: Keys
    ts_ms: Ints
    offsets: Ints
    codes: Ints
    impression_ids: Objects
    contexts: Objects
    values: Objects
    conversion_ids: Objects
    served: Objects

    @classmethod
    def of_lists(cls, labels: Sequence[Label], *columns: list[Any]) -> Self:
        """An empty list stands for a column of None."""
        size = len(columns[0])
        arrays: list[Any] = [
            np.fromiter(column, dtype, size) if column else np.empty(size, dtype)
            for column, dtype in zip(columns, _DTYPES, strict=True)
        ]
        return cls(labels, *arrays)

    @classmethod
    def of(cls, events: Sequence[Event]) -> Self:
        known: dict[Label, int] = {}
        labels = (Label(each.campaign_id, each.arm_id, each.holdout) for each in events)
        codes = [known.setdefault(label, len(known)) for label in labels]
        return cls.of_lists(
            list(known),
            [each.key for each in events],
            [each.ts_ms for each in events],
            [each.offset for each in events],
            codes,
            [each.impression_id for each in events],
            [each.context for each in events],
            [each.value for each in events],
            [each.conversion_id for each in events],
            [each.served for each in events],
        )

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Event]:
        rows = zip(*(column.tolist() for column in self.columns()), strict=True)
        for key, ts_ms, offset, code, own_id, context, *more in rows:
            campaign_id, arm_id, holdout = self.labels[code]
            yield Event(key, ts_ms, offset, campaign_id, own_id, arm_id, context, holdout, *more)

    def __getitem__(self, rows: Ints | Bools) -> "EventBatch":
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return EventBatch(self.labels, *(column[rows] for column in self.columns()))

    def is_anonymous(self) -> Bools:
        """Whether each names no campaign."""
        return np.array([not self.labels[code].campaign_id for code in self.codes.tolist()], bool)

    def opens_record(self) -> Bools:
        opens: Bools = self.offsets != np.concatenate([[-1], self.offsets[:-1]])
        return opens

    def columns(self) -> tuple[Any, ...]:
        objects = self.impression_ids, self.contexts, self.values, self.conversion_ids, self.served
        return self.keys, self.ts_ms, self.offsets, self.codes, *objects


def campaign_hash(campaign_id: str) -> int:
    return xxh3_64_intdigest(campaign_id.encode())


def key_seed(campaign_id: str, has_global_ids: bool) -> int:
    return campaign_hash("" if has_global_ids else campaign_id)


def flatten_context(context: dict[str, Any]) -> None:
    """Makes it safe to write as MessagePack. A value that no feature could take stays so."""
    for name, value in context.items():
        if isinstance(value, int) and not -(2**63) <= value < 2**64:
            context[name] = str(value)
        elif not isinstance(value, str | int | float | None):
            context[name] = UNUSABLE
