"""Reads the lists of arms that each visitor could have been shown."""

import json
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from smcbandit.arrays import Bools, positions_in
from smcbandit.tables.names import Case, identity
from smcbandit.wire.spec import level_name


def eligible_arms(texts: Sequence[str], arm_names: Sequence[str], case: Case) -> Bools:
    """(rows, arms). An empty cell rules none out, and an arm that has no row is passed over."""
    same = identity(case)
    positions = {same(name): position for position, name in enumerate(arm_names)}
    distinct = list(dict.fromkeys(texts))
    masks = np.zeros((len(distinct), len(arm_names) + 1), bool)  # the last is for any other name
    for code, text in enumerate(distinct):
        names = [text] if same(text) in positions else _listed(text)
        masks[code, [positions.get(same(name), -1) for name in names] if text else slice(None)] = 1
    return masks[positions_in(distinct, texts), :-1]


def _listed(text: str) -> list[str]:
    """As JSON, Python or PostgreSQL write a list, or with a mark or spaces between."""
    with suppress(ValueError, RecursionError):
        if isinstance(names := json.loads(text), list):
            return list(map(level_name, names))
    inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "{}", "()") else text
    mark = next((each for each in "|;," if each in inner), None)
    return [name.strip().strip("'\"") for name in inner.split(mark)]
