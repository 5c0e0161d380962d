"""Which topics a checkpoint's offsets refer to."""

from collections.abc import Mapping
from typing import NamedTuple
from uuid import UUID

CARRY_OVER = (
    "stop the workers, run `smcbandit checkpoint export FILE`, and then `smcbandit checkpoint "
    "import FILE` and the workers with a new `group`"
)
_NO_ID = {None, "None", str(UUID(int=0))}


class CheckpointError(Exception):
    """Going on would lose what was learned, so an operator must decide."""


class Layout(NamedTuple):
    num_partitions: int
    identity: dict[str, str]  # a checkpoint's offsets mean nothing where any of this differs

    def origin(self, partition: int) -> dict[str, str]:
        return self.identity | {"partition": str(partition)}


def check_origin(found: Mapping[str, str], now: Mapping[str, str]) -> None:
    if what := difference(found, now):
        raise CheckpointError(
            f"the checkpoint of partition {found.get('partition')} was made with {what}. "
            f"Connect to the same topics as before. Or, to carry the models over, {CARRY_OVER}"
        )


def difference(found: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    """An input that `found` never had makes none."""
    for key, own in now.items():
        is_of_input = key.endswith((" topic", " topic id"))
        if not (may_be_same(found.get(key), own) if is_of_input else found.get(key) == own):
            return f"{key} {found.get(key)}, and now it is {own}"
    return None


def may_be_same(one: str | None, other: str | None) -> bool:
    """Of topics' ids or names. Some services have no ids, or gain them in an upgrade."""
    return one == other or not _NO_ID.isdisjoint([one, other])
