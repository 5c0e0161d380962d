"""Ids, numbers and booleans, as databases and other languages write them."""

import re
from decimal import Decimal
from typing import Any
from uuid import UUID

_INTEGER = re.compile(r"[-+]?\d{1,40}")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_EXACT_FLOATS = 2**53
_TRUTHS: dict[object, bool] = {
    **dict.fromkeys([1, "1", "true", "t", "yes", "y", "on", b"\1"], True),
    **dict.fromkeys([0, "0", "false", "f", "no", "n", "off", b"\0"], False),
}
_KINDS = {dict: "object", list: "array", bool: "boolean"}


def as_number(given: object) -> int | float | None:
    """None if it is not one. Money often comes as text, or as a decimal."""
    if isinstance(given, str):
        text = given.strip()
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _NUMBER.fullmatch(text) else None
    if isinstance(given, Decimal):
        return as_number(str(given))
    return given if isinstance(given, int | float) and not isinstance(given, bool) else None


def as_boolean(given: object) -> bool | None:
    """None if it is not one."""
    if isinstance(given, str):
        return _TRUTHS.get(given.strip().lower())
    return _TRUTHS.get(given) if isinstance(given, int | float | Decimal | bytes) else None


def checked_number(given: object) -> int | float:
    if (number := as_number(given)) is None:
        raise ValueError(f"{given!r:.40} is not a number")
    return number


def checked_boolean(given: object) -> bool:
    if (truth := as_boolean(given)) is None:
        raise ValueError(f"{given!r:.40} is not true or false")
    return truth


def as_id(given: Any) -> str | int:
    """Raises ValueError."""
    if given.__class__ is int or (given.__class__ is str and given.isascii()):
        return given
    if isinstance(given, str | UUID | Decimal):
        return str(given).encode().decode()  # a lone surrogate could not be hashed
    if isinstance(given, bytes):
        return given.hex()
    if isinstance(given, float) and given.is_integer() and abs(given) < _EXACT_FLOATS:
        return int(given)
    raise ValueError(f"expected an id, got `{_KINDS.get(type(given)) or f'{given!r:.40}'}`")


def as_level(given: object) -> object:
    """A context's value, in a type that the plain contract has, if there is one."""
    if isinstance(given, str):
        return given if given.isascii() else given.encode(errors="replace").decode()
    if isinstance(given, Decimal):
        return as_number(given)
    return str(given) if isinstance(given, UUID) else given
