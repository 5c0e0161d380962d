"""A user's own function, which a setting names."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any


def load_hook(setting: str, name: str) -> Callable[..., Any]:
    try:
        hook: Callable[..., Any] = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot load {setting} {name!r}: {error}; is it on PYTHONPATH?") from None
    if not callable(hook):
        raise ValueError(f"{setting} must be module:function, not {name!r}")
    return hook
