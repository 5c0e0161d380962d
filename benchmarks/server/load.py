"""Sends ready-made HTTP requests from one thread, for far less than they cost to answer."""

import select
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import cycle
from typing import NamedTuple

import msgspec
import numpy as np

from smcbandit.arrays import Floats

_CONNECTIONS = 32


class Outcome(NamedTuple):
    per_second: float
    latencies_ms: Floats


def request(path: str, body: object = None, **headers: str) -> bytes:
    text = b"" if body is None else msgspec.json.encode(body)
    fields = {"Host": "localhost", "Content-Type": "application/json", **headers}
    lines = [f"{'POST' if text else 'GET'} {path} HTTP/1.1", f"Content-Length: {len(text)}"]
    lines += [f"{name}: {value}" for name, value in fields.items()]
    return "\r\n".join([*lines, "", ""]).encode() + text


def drive(port: int, requests: Sequence[bytes], seconds: float, rate: float = 1e9) -> Outcome:
    """By default, as fast as they are answered. At a `rate`, they fall due at random, and a latency
    counts from then: so a stall is charged to every request that it delays."""
    gaps = cycle(np.random.default_rng(0).exponential(1 / rate, 10_000).tolist())
    coming, latencies = cycle(requests), []
    with ExitStack() as stack:
        idle = deque(
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            for _ in range(_CONNECTIONS)
        )
        busy: dict[socket.socket, float] = {}
        due = started = time.perf_counter()
        while (now := time.perf_counter()) < started + seconds or busy:
            while idle and due <= now < started + seconds:
                (connection := idle.popleft()).sendall(next(coming))
                busy[connection], due = due, due + next(gaps)
            wait = max(due - now, 0) if idle and now < started + seconds else 1
            for connection in select.select(list(busy), [], [], wait)[0]:
                _read_reply(connection)
                latencies.append(time.perf_counter() - busy.pop(connection))
                idle.append(connection)
    return Outcome(len(latencies) / (now - started), 1000 * np.array(latencies))


def _read_reply(connection: socket.socket) -> None:
    head, _, body = connection.recv(65_536).partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 20"):
        raise RuntimeError(f"the server answered {head[:30]!r} {body[:200]!r}")
    length = int(head.partition(b"content-length: ")[2].partition(b"\r")[0])
    if length > len(body):
        connection.recv(length - len(body), socket.MSG_WAITALL)
