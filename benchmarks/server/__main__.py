"""A real server process on a real broker, whose decisions are replaced every second."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path

import click
import numpy as np
from msgspec.structs import replace

from benchmarks.client import FEATURES, decided, some_arms, visitor
from benchmarks.server.load import drive, request
from benchmarks.speed.site import Bench, open_site
from local_broker import free_port, local_broker
from smcbandit.cli.options import wall_ms
from smcbandit.service.config.settings import Settings
from smcbandit.transport.sender import Sender
from smcbandit.wire.codec import encode
from smcbandit.wire.decisions import Decision

_BUSY, _IDLE = 4, 5000  # campaigns
_DISTINCT = 50_000  # requests, before they repeat
_ROUNDS = 3
_ORIGIN = "https://news.example"


def _cases() -> dict[str, tuple[bool, list[bytes]]]:
    """Each says whether it is for the public listener."""
    ids = [f"busy-{number % _BUSY}" for number in range(_DISTINCT)]
    visits = [(own, visitor(), some_arms()) for own in ids]
    asked = [{"campaign_id": own, "context": c, "eligible": e} for own, c, e in visits]
    shown = [
        {"impression_id": f"{n:024x}", "campaign_id": own, "arm_id": e[0], "context": c}
        for n, (own, c, e) in enumerate(visits)
    ]
    choices = [request("/v1/choose", each) for each in asked]
    events = [request("/v1/impressions", each) for each in shown]
    flags = [
        request(f"/ofrep/v1/evaluate/flags/{own}", {"context": c | {"eligible": e}})
        for own, c, e in visits
    ]
    return {
        "Choose, with three features and a new `eligible` list": (False, choices),
        "Choose, with neither": (False, [request("/v1/choose", {"campaign_id": k}) for k in ids]),
        "OpenFeature, with both": (False, flags),
        "Log one impression": (False, events),
        "Choose with both, and log, in turn": (
            False,
            [each for pair in zip(choices, events, strict=True) for each in pair],
        ),
        "A browser's beacon": (
            True,
            [request("/v1/impressions", e, Origin=_ORIGIN) for e in shown],
        ),
    }


@contextmanager
def _publishing(settings: Settings) -> Iterator[None]:
    wide, plain, stopping = decided(FEATURES), decided({}), threading.Event()

    def publish(name: str, base: Decision, sequence: int) -> None:
        times = {"ts_ms": wall_ms(), "expires_ms": wall_ms() + 3_600_000}
        own = replace(base, campaign_id=name, sequence=sequence, public=True, **times)
        sender.send(settings.decisions.topic, name.encode(), encode(own, "msgpack"))

    def republish() -> None:
        for sequence in count():
            publish(f"busy-{sequence % _BUSY}", wide, sequence)
            sender.flush()
            if stopping.wait(1 / _BUSY):
                return

    with closing(Sender(settings.connection)) as sender:
        for number in range(_IDLE):
            publish(f"idle-{number}", plain, 0)
        sender.flush()
        (thread := threading.Thread(target=republish)).start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()


@contextmanager
def _running(port: int, arguments: Sequence[str], environment: dict[str, str]) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-m", *arguments], env=os.environ | environment) as own:
        try:
            while not _is_ready(port):
                if own.poll() is not None:
                    raise RuntimeError("the server did not start")
                time.sleep(0.5)
            yield
        finally:
            own.terminate()


def _is_ready(port: int) -> bool:
    try:
        return bool(drive(port, [request("/readyz")], 0.01).per_second)
    except (OSError, RuntimeError):
        return False


def _environment(settings: Settings, public_port: int) -> dict[str, str]:
    own = {f"{section}_topic": each.topic for section, each in settings.topics.items()}
    own |= {"bootstrap": settings.bootstrap, "server_public_listen": f"127.0.0.1:{public_port}"}
    own |= {"server_public_origins": _ORIGIN, "server_public_rate": "1000000"}
    return {f"SMCBANDIT_{key.upper()}": value for key, value in own.items()}


def _report(empty: int, private: int, public: int, seconds: float) -> None:
    click.echo(
        "| Request | A second | Of an empty handler's | At half that: median, ms | 99%, ms |"
    )
    click.echo("|---|---|---|---|---|")
    cases = _cases()
    _, usual = next(iter(cases.values()))
    for name, (is_public, requests) in cases.items():
        port = public if is_public else private
        pairs = [
            (drive(port, requests, seconds).per_second, drive(empty, usual, seconds).per_second)
            for _ in range(_ROUNDS)
        ]
        rate, ratio = np.median([(own, own / yardstick) for own, yardstick in pairs], axis=0)
        latencies_ms = drive(port, requests, _ROUNDS * seconds, rate / 2).latencies_ms
        median, tail = np.quantile(latencies_ms, [0.5, 0.99])
        click.echo(f"| {name} | {rate:,.0f} | {ratio:.2f} | {median:.2f} | {tail:.1f} |")
    for name, query in {"list": "", "search": "?search=idle-49+arm"}.items():
        latencies_ms = drive(private, [request(f"/page/campaigns{query}")], 5, 4).latencies_ms
        figures = f"{np.median(latencies_ms):.0f} ms; the slowest, {latencies_ms.max():.0f} ms"
        click.echo(f"The page's {name}, with {_IDLE:,} campaigns: {figures}")


@click.command(context_settings={"show_default": True})
@click.option("--bootstrap", help="A broker to spare.  [default: start one, with Java and Maven]")
@click.option("--seconds", default=4.0, help="Of each round.")
def main(bootstrap: str | None, seconds: float) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if bootstrap is None:
            stack.enter_context(local_broker(folder / "kafka", port := free_port()))
            bootstrap = f"127.0.0.1:{port}"
        settings = stack.enter_context(open_site(Bench(bootstrap, folder, 1.0))).new_group()
        stack.enter_context(_publishing(settings))
        empty, private, public = free_port(), free_port(), free_port()
        stack.enter_context(_running(empty, ["benchmarks.server.empty", f"127.0.0.1:{empty}"], {}))
        command = ["smcbandit", "serve", "--listen", f"127.0.0.1:{private}"]
        stack.enter_context(_running(private, command, _environment(settings, public)))
        _report(empty, private, public, seconds)


if __name__ == "__main__":
    main()
