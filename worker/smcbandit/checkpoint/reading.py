"""Opens a checkpoint of any format, as the present one."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec.structs import asdict, replace

from smcbandit.checkpoint import format2
from smcbandit.checkpoint.envelope import DamagedCheckpointError, decode, format_of, name_of
from smcbandit.checkpoint.format3 import Part, Snapshot, Summary
from smcbandit.checkpoint.upgrade import upgrade, upgrade_summary
from smcbandit.checkpoint.writing import joined

# Gives those of the named parts that are there, in any order.
ReadParts = Callable[[list[str]], Iterable[bytes]]

T = TypeVar("T")


def summarise(head: bytes) -> Summary:
    """Far quicker than `load`, and it takes no memory for the state."""
    if format_of(head) <= 2:
        return upgrade_summary(decode(head, format2.Summary))
    return decode(head, Summary)


def load(head: bytes, read_parts: ReadParts) -> Snapshot:
    if format_of(head) <= 2:
        old = decode(head, format2.Head)
        return upgrade(old, _all_parts(old.parts, read_parts, format2.Part))
    snapshot = decode(head, Snapshot)
    whole = joined([snapshot, *_all_parts(snapshot.parts, read_parts, Part)])
    return replace(snapshot, **asdict(whole), parts=[])


def _all_parts(names: list[str], read_parts: ReadParts, shape: type[T]) -> list[T]:
    found = {}
    for data in read_parts(names):
        format_of(data)  # raises if it is damaged
        found[name_of(data)] = decode(data, shape)
    if lacking := set(names) - found.keys():
        where = "on disk, those are in the `-parts` folder beside it"
        raise DamagedCheckpointError(f"it lacks {len(lacking)} of its {len(names)} parts; {where}")
    return [found[name] for name in names]
