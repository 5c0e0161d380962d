"""An event that has passed the checks which need no history."""

from typing import Any

from msgspec import Struct


class Event(Struct, array_like=True, gc=False):
    key: int  # a hash of the campaign id and the impression id
    ts_ms: int
    offset: int
    campaign_id: str
    impression_id: str
    arm_id: str = ""
    context: dict[str, Any] | None = None
    holdout: bool | None = None

    def flatten_context(self) -> None:
        """Makes the context safe to checkpoint. A value that no feature could take stays so."""
        context = self.context or {}
        for name, value in context.items():
            if isinstance(value, int) and not -(2**63) <= value < 2**64:
                context[name] = str(value)
            elif not isinstance(value, str | int | float | None):
                context[name] = []

    def __str__(self) -> str:
        kind = "impression" if self.arm_id else "a click on impression"
        return f"{kind} {self.impression_id!r} of campaign {self.campaign_id!r}"
