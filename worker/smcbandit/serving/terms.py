"""Each arm's state, floor, cap and value, as they stand now."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from smcbandit.wire.decisions import SERVED_STATES, ArmState
from smcbandit.wire.spec import Spec

DEFAULT_EVEN_SHARE = 0.01


class Terms(NamedTuple):
    state: ArmState
    floor: float
    cap: float
    value: float


def terms_for(
    spec: Spec, arm_ids: Iterable[str], idle: Collection[str] = (), winner: str | None = None
) -> dict[str, Terms]:
    """A winner is pinned in place of any other arm. A pin leaves the others no floor."""
    arms = spec.arm_specs(arm_ids)
    states: dict[str, ArmState] = {
        name: "idle" if name in idle and arm.state == "active" else arm.state
        for name, arm in arms.items()
    }
    served = [name for name, state in states.items() if state in SERVED_STATES]
    pinned = (
        winner if winner in served else next((n for n in served if states[n] == "pinned"), None)
    )

    stated = [floor for name in served if (floor := arms[name].floor) is not None]
    room = max(1.0 - sum(stated), 0.0) / max(len(served) - len(stated), 1)
    default_floor = min(DEFAULT_EVEN_SHARE / max(len(served), 1), room)
    terms = {}
    for name, arm in arms.items():
        state, cap = states[name], 1.0 if arm.cap is None else arm.cap
        floor = min(default_floor, cap) if arm.floor is None else arm.floor
        if state not in SERVED_STATES:
            floor = 0.0
        elif pinned is not None:
            state, floor = ("pinned", cap) if name == pinned else ("active", 0.0)
        terms[name] = Terms(state, floor, cap, arm.value or 0.0)
    return terms
