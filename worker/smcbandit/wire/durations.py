"""Lengths of time as people write them: "500ms", "30s", "1h30m", "7d"."""

import re

DAY_MS = 86_400_000
_UNIT_MS = {"d": DAY_MS, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_PART = r"(\d+(?:\.\d+)?) *(ms|s|m|h|d) *"


class Duration(int):
    """Whole milliseconds."""

    @classmethod
    def parse(cls, text: object) -> "Duration":
        if not isinstance(text, str) or not re.fullmatch(f"(?:{_PART})+", text.strip()):
            raise ValueError(f'{text!r} is not a length of time with its unit, like "30s" or "2h"')
        parts = re.findall(_PART, text)
        duration = cls(round(sum(float(number) * _UNIT_MS[unit] for number, unit in parts)))
        if not duration:
            raise ValueError(f"{text!r} is too short: the least is 1ms")
        return duration

    def __str__(self) -> str:
        unit = next(unit for unit, size in _UNIT_MS.items() if self % size == 0)
        return f"{self // _UNIT_MS[unit]}{unit}"
