"""Picks an arm for a user by a stable hash: docs/serving.md.

Each arm draws a waiting time from the hash, and the shortest wait for its share wins. When a share
moves, only users of the arms that shrink, or whom a growing arm now wins, change arm.
"""

import math
import struct
from collections.abc import Sequence
from hashlib import sha256

_WORDS = struct.Struct(">QQ").unpack_from
_MASK = 2**64 - 1


def arm_key(arm_id: str) -> int:
    return int(_WORDS(sha256(arm_id.encode(errors="replace")).digest())[0] | 1)


def user_hash(campaign_id: str, user_id: str | int, slot: int = 0) -> tuple[int, float]:
    """A seed for the race, and a number from 0 to 1 that decides the holdout."""
    text = f"{campaign_id}\0{user_id}\0{slot}"
    seed, second = _WORDS(sha256(text.encode(errors="replace")).digest())
    return seed, (second >> 11) / 2**53


def race(seed: int, keys: Sequence[int], shares: Sequence[float]) -> int:
    """The winner's position."""
    winner, best = 0, -math.inf
    for position, share in enumerate(shares):
        if share > 0:
            score = math.log(((seed * keys[position] & _MASK) + 1.0) * 2.0**-64) / share
            if score > best:
                winner, best = position, score
    return winner
