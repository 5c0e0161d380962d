"""Lets several Kafka clients start at once in one process.

kafka-python builds each response's class and decoder when it first meets one, with no lock. If two
clients' threads do so together, that kind of response can never be read again in the process.
"""

import os
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from kafka.protocol.api_message import VersionSubscriptable
from kafka.protocol.schemas.fields.struct import StructField

_lock = threading.RLock()


def guard_first_use() -> None:
    VersionSubscriptable.__getitem__ = _locked(VersionSubscriptable.__getitem__)
    StructField.compiled_decode_from = _locked(StructField.compiled_decode_from)
    if not hasattr(os, "register_at_fork"):  # Windows, where the client runs too
        return
    # Or a child could inherit the lock held by a thread that it does not have.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def _locked(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def locked(*arguments: Any, **named: Any) -> Any:
        with _lock:
            return method(*arguments, **named)

    return locked
