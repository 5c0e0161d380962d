"""Reads what people write by hand, where a misspelt key must not pass for a default."""

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

T = TypeVar("T")

_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def convert(
    data: object, kind: type[T], path: str = "", dec_hook: Callable[[type, Any], Any] | None = None
) -> T:
    """Like `msgspec.convert`, but raises a ValueError that suggests the key that was meant.

    `path` is where `data` lies in a larger document, with a dot at its end.
    """
    _check_names(data, _type_info(kind), path)
    try:
        return msgspec.convert(data, kind, dec_hook=dec_hook)
    except msgspec.ValidationError as error:
        message, _, key = str(error).partition(" - at `$.")
        where = (path + key.removesuffix("`")).removesuffix(".")
        raise ValueError(f"{message}, in `{where}`" if where else message) from None


def unknown(what: str, name: str, known: Collection[str]) -> ValueError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    lowered = {option.lower(): option for option in known}
    # A key in the wrong section is as common as a typo.
    nearest = [key for key in lowered if key.split(".")[-1] == name.lower().split(".")[-1]]
    nearest = difflib.get_close_matches(name.lower(), nearest or lowered, n=1, cutoff=0.5)
    options = listing(list(known), most=30) or "none"
    hint = f"did you mean {lowered[nearest[0]]!r}?" if nearest else f"known: {options}"
    return ValueError(f"unknown {what} {name!r}; {hint}")


def listing(names: Sequence[str], most: int = 5) -> str:
    more = len(names) - most
    return ", ".join(map(repr, names[:most])) + f" and {more} more" * (more > 0)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _check_names(data: object, info: inspect.Type, path: str) -> None:
    if isinstance(info, inspect.Metadata):
        _check_names(data, info.type, path)
    elif isinstance(info, inspect.UnionType):
        for option in info.types:
            _check_names(data, option, path)
    elif isinstance(info, inspect.LiteralType) and isinstance(data, str):
        if data not in info.values:
            choices = " or ".join(map(repr, info.values))
            raise ValueError(f"`{path[:-1]}` cannot be {data!r}; try {choices}")
    elif isinstance(info, inspect.ListType) and isinstance(data, list):
        for item in data:
            _check_names(item, info.item_type, path)
    elif isinstance(data, Mapping):
        for key, value in data.items():
            _check_entry(key, value, info, path)


def _check_entry(key: str, value: object, table: inspect.Type, path: str) -> None:
    if isinstance(table, inspect.DictType):
        _check_names(value, table.value_type, f"{path}{key}.")
    elif isinstance(table, inspect.StructType):
        fields = {field.encode_name: field.type for field in table.fields}
        if key not in fields:
            raise unknown("key", f"{path}{key}", _keys_below(table, path))
        _check_names(value, fields[key], f"{path}{key}.")


def _keys_below(info: inspect.StructType, path: str) -> list[str]:
    keys = []
    for field in info.fields:
        keys.append(path + field.encode_name)
        if isinstance(field.type, inspect.StructType):
            keys += _keys_below(field.type, f"{keys[-1]}.")
    return keys
