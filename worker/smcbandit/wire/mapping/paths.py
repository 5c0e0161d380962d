"""Finds a value in a record, by a path such as `ads.0.id` or `params[key=slot].value`."""

import difflib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import msgspec

from smcbandit.wire.codec import parser
from smcbandit.wire.mapping.conditions import equal_to

Finder = Callable[..., Any]  # takes an event and its record; gives None if there is nothing there

_OF_THE_RECORD, _ITSELF, _ANY_KEY = "$.", "@", "*"
_OR = re.compile(r" *\| *")
_STEP_END = r"(?=[.\[]|\Z)"
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"' + _STEP_END)
_INDEX = re.compile(r"(-?\d+|\[-?\d+\])" + _STEP_END)
_SELECTOR = re.compile(r"\[([^=\]]+)=([^\]]*)\]" + _STEP_END)
_LISTED_PATHS, _LISTED_DEPTH = 200, 4
_parse_json = parser("json")


class Path:
    """It starts at the event, or with `$.` at the record, which may be an envelope of several."""

    def __init__(self, text: str) -> None:
        self.text, self._within = text, text.removeprefix(_OF_THE_RECORD)
        self._is_of_record = self._within != text
        self.find = _first_of(list(map(_whole_finder, dict.fromkeys([text, *_OR.split(text)]))))

    def ends_in_null(self, event: object, record: object) -> bool:
        """As opposed to naming what is not there. A change feed's deletions have such nulls."""
        item = record if self._is_of_record else event
        for key in self._within.split("."):
            if not isinstance(item := unpacked(item), dict) or key not in item:
                return False
            if (item := item[key]) is None:
                return True
        return False

    def describe_miss(self, kind: str, event: object, record: object) -> str:
        """To follow "no" or "not every"."""
        return f"{kind} has `{self.text}`{self.hint(event, record)}"

    def hint(self, event: object, record: object) -> str:
        """What may have been meant. It is slow."""
        known = list(_leaves(event))
        if record is not event:
            known += [_OF_THE_RECORD + path for path in _leaves(record)]
        if self.text in known:
            return " (it is null or empty)"
        if "[*]" in self.text:
            return " (for a list of events, set `batch`)"
        if nearest := difflib.get_close_matches(self.text, known, n=1, cutoff=0.6):
            return f" (did you mean `{nearest[0]}`?)"
        return f" (it has {', '.join(known[:12]) or 'no fields'})"


def unpacked(value: Any) -> Any:
    """Of a string that holds JSON, what it holds. Anything else is left as it is."""
    return _from_json(value) if isinstance(value, str | bytes) else value


@lru_cache(8)  # several fields lie in one string
def _from_json(text: str | bytes) -> Any:
    with suppress(ValueError, RecursionError):
        if (data := text.encode() if isinstance(text, str) else text).lstrip()[:1] in b'{["':
            return unpacked(_parse_json(data))
    return text


def _first_of(finders: list[Finder]) -> Finder:
    def find(item: Any, record: Any = None) -> Any:
        return next((own for each in finders if (own := each(item, record)) is not None), None)

    return find if finders[1:] else finders[0]


def _whole_finder(path: str) -> Finder:
    if path == _ITSELF:
        return lambda item, _=None: item.get(_ITSELF) if isinstance(item, dict) else item
    return _finder(path.removeprefix(_OF_THE_RECORD), path.startswith(_OF_THE_RECORD))


@cache
def _finder(path: str, is_of_record: bool = False) -> Finder:
    """A key may itself have dots or brackets, so each way to cut the path is tried in turn."""
    keys = [(key, _after(path, end)) for key, end in _first_keys(path)]
    in_list = _list_finder(path)
    in_any = [rest or (lambda found: found) for key, rest in keys if key == path[:1] == _ANY_KEY]

    def find(item: Any, record: Any = None) -> Any:
        if is_of_record:
            item = record
        if item.__class__ is not dict and not isinstance(item := unpacked(item), dict):
            return in_list(item) if isinstance(item, list | tuple) else None
        for key, rest in keys:
            found = item.get(key)
            if found is not None and (rest is None or (found := rest(found)) is not None):
                return found
        for rest in in_any:
            return next((own for own in map(rest, item.values()) if own is not None), None)
        return None

    return find


def _first_keys(path: str) -> Iterator[tuple[str, int]]:
    """Each with where it ends."""
    if quoted := _QUOTED.match(path):
        with suppress(msgspec.DecodeError):
            yield msgspec.json.decode(quoted[0]), quoted.end()
    yield from ((path[: cut.start()], cut.start()) for cut in re.finditer(_STEP_END, path))


def _after(path: str, end: int) -> Finder | None:
    if end == len(path):
        return None
    rest = path[end:].removeprefix(".")
    return None if rest == path else _finder(rest)


def _list_finder(path: str) -> Finder:
    if not (step := _INDEX.match(path) or _SELECTOR.match(path)):
        return lambda _: None
    rest = _after(path, step.end()) or (lambda found: found)
    if step.re is _INDEX:
        index = int(step[1].strip("[]"))
        return lambda items: rest(items[index]) if -len(items) <= index < len(items) else None
    name, is_wanted = _finder(step[1]), equal_to([step[2]])
    return lambda items: next((rest(each) for each in items if is_wanted(name(each))), None)


def _leaves(item: object) -> Iterator[str]:
    def walk(item: object, depth: int, path: str) -> Iterator[str]:
        if isinstance(item := unpacked(item), dict) and item and depth:
            for key, value in item.items():
                yield from walk(value, depth - 1, f"{path}.{key}")
        elif path:
            yield path[1:81]

    return islice(walk(item, 1 + _LISTED_DEPTH, ""), _LISTED_PATHS)
