"""Cuts a partition's state into a head and parts, so that only what has changed is written.

A part holds one block of a join, or a few campaigns, and is named by its checksum.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from smcbandit.checkpoint.envelope import encode, name_of
from smcbandit.checkpoint.format3 import Part, Snapshot

PART_BYTES = 400_000


class Checkpoint(NamedTuple):
    head: bytes
    parts: dict[str, bytes | None]  # by name; None for one that is stored already


class Piece(NamedTuple):
    """A campaign, or a block of ids or of waiting outcomes."""

    version: Hashable  # it differs from any that was seen with other contents
    num_bytes: int  # roughly
    contents: Callable[[], Part]


class _Pack(NamedTuple):
    name: str
    num_pieces: int


class CheckpointWriter:
    """It remembers which part each version went into."""

    def __init__(self) -> None:
        self._packs: dict[Hashable, _Pack] = {}

    def write(self, head: Snapshot, pieces: Iterable[Piece], stored: Container[str]) -> Checkpoint:
        """When one piece changes, the rest of its part is packed anew, apart from those that
        changed. So idle campaigns come to share parts that are never written again."""
        groups: dict[_Pack | None, list[Piece]] = defaultdict(list)
        for piece in pieces:
            groups[self._packs.get(piece.version)].append(piece)
        changed, loose = groups.pop(None, []), []
        parts: dict[str, bytes | None] = {}
        self._packs = {}
        for pack, members in groups.items():
            if pack and pack.name in stored and pack.num_pieces == len(members):
                self._note(pack.name, members)
                parts[pack.name] = None
            else:
                loose += members
        for members in (*_packed(loose), *_packed(changed)):
            data = encode(joined([piece.contents() for piece in members]))
            self._note(name_of(data), members)
            parts[name_of(data)] = data
        return Checkpoint(encode(replace(head, parts=list(parts))), parts)

    def _note(self, name: str, members: list[Piece]) -> None:
        self._packs |= dict.fromkeys((each.version for each in members), _Pack(name, len(members)))


def _packed(pieces: list[Piece]) -> Iterator[list[Piece]]:
    pack: list[Piece] = []
    size = 0
    for piece in pieces:
        if pack and size + piece.num_bytes > PART_BYTES:
            yield pack
            pack, size = [], 0
        pack.append(piece)
        size += piece.num_bytes
    if pack:
        yield pack


def joined(parts: list[Part]) -> Part:
    campaigns = {name: own for part in parts for name, own in part.campaigns.items()}
    return Part(
        campaigns=campaigns,
        ids=[block for part in parts for block in part.ids],
        waiting=[block for part in parts for block in part.waiting],
    )
