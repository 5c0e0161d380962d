"""A copy of a model to fall back on. It is taken before each update, so `deepcopy` is too slow."""

from typing import TypeVar

import numpy as np

T = TypeVar("T")


def backup(value: T) -> T:
    """It shares the random generator, whose state is as good after a failure as before.

    Models keep only immutable values in their lists and dicts.
    """
    if isinstance(value, np.ndarray | list | dict | set):
        return value.copy()  # type: ignore[return-value]
    parameters = getattr(value, "__dataclass_params__", None)
    if parameters is None or parameters.frozen:
        return value
    twin = object.__new__(type(value))
    vars(twin).update({name: backup(own) for name, own in vars(value).items()})
    return twin
