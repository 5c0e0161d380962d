"""Picks an input's events out of a record, by `batch` and `where`."""

from functools import partial
from typing import Any

from smcbandit.wire.mapping.conditions import Wanted, condition_of
from smcbandit.wire.mapping.fields import FieldMapping, listed
from smcbandit.wire.mapping.paths import Path, unpacked
from smcbandit.wire.tally import Tally

Found = tuple[Any, Any, bool]  # an event, the record that it came in, and whether it was batched

_SHOWN_VALUES = 8


class _Filter:
    def __init__(self, setting: str, path: str, wanted: Wanted) -> None:
        self.setting, self.path, self.fits = f"{setting}.{path}", Path(path), condition_of(wanted)
        self.unwanted: dict[str, None] = {}  # the first values that did not fit
        self.has_fitted = False
        self.describe_miss = partial(self.path.describe_miss, "record")


class Selection:
    def __init__(self, mapping: FieldMapping, tally: Tally) -> None:
        self._tally, self._batches = tally, list(map(Path, listed(mapping.batch)))
        self._batch, self._where = f"{mapping.source}.batch", f"{mapping.source}.where"
        self._filters = [_Filter(self._where, *each) for each in mapping.where.items()]

    def events_in(self, parsed: object) -> list[Found]:
        records = [parsed] if isinstance(parsed, dict) else _as_list(parsed)
        found = [(each, each, not self._batches) for each in records]
        for path in self._batches:
            found = [own for each, record, _ in found for own in self._open(path, each, record)]
        return found

    def is_wanted(self, event: object, record: object) -> bool:
        is_settled = self._where in self._tally.matched
        for own in self._filters:
            if not own.fits(given := own.path.find(event, record)):
                self._tally.passed_over += 1
                if given is None or not is_settled:
                    self._examine(event, record)
                return False
            if given is not None:
                self._tally.matched.add(own.setting)
            elif own.setting not in self._tally.matched:
                self._tally.note_miss(own.setting, partial(own.describe_miss, event, record))
        self._tally.matched.add(self._where)
        return True

    def _open(self, path: Path, item: object, record: object) -> list[Found]:
        if (batch := path.find(item, record)) is None:
            self._tally.note_miss(self._batch, partial(path.describe_miss, "record", item, record))
            if self._batch not in self._tally.matched and path.ends_in_null(item, record):
                self._tally.matched.add(self._batch)
            return [(item, record, False)]
        if path is self._batches[-1]:
            self._tally.matched.add(self._batch)
        return [(each, record, True) for each in _as_list(batch)]

    def _examine(self, event: object, record: object) -> None:
        """Of one that is not wanted, to be able to say why."""
        is_ruled_out, lacking = False, []
        for own in self._filters:
            if (given := own.path.find(event, record)) is None:
                lacking += [own] * (not own.fits(None))
                continue
            self._tally.matched.add(own.setting)
            own.has_fitted |= (fits := own.fits(given))
            is_ruled_out |= not fits
            if not fits and len(own.unwanted) < _SHOWN_VALUES:
                own.unwanted[f"{given!r:.40}"] = None
        if is_ruled_out:  # another kind of event need not have this kind's fields
            self._tally.note_miss(self._where, self._describe_unwanted)
            return
        for own in lacking:
            if not own.path.ends_in_null(event, record):
                describe = partial(own.describe_miss, event, record)
                self._tally.note_miss(own.setting, describe, matters=True)

    def _describe_unwanted(self) -> str:
        for own in self._filters:
            if own.unwanted and not own.has_fitted:
                return f"record's `{own.path.text}` is wanted: they have {', '.join(own.unwanted)}"
        return "record meets all the conditions at once"


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value := unpacked(value), list) else [value]
