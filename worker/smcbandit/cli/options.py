"""The flags that give settings, shared by the commands."""

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from smcbandit.cli.logs import log_as_json
from smcbandit.service.config.loading import PREFIX, defaults, load_settings
from smcbandit.service.config.settings import Settings

Command = Callable[..., None]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_FLAGS = {
    "bootstrap": ("HOST:PORT", "A Kafka broker, or several with commas between."),
    "format": ("msgpack|json", "The format of the topics."),
    "group": ("NAME", "The consumer group that the workers share."),
    "state_dir": ("FOLDER", "Where checkpoints go."),
    "start_from": ("WHEN", "Where a first run begins: window, beginning, end, 6h, or a time."),
    "listen": ("HOST:PORT", "The address of /metrics, /healthz and /readyz."),
    "server.listen": ("HOST:PORT", "The address for your servers, and of the results page."),
    "server.public_listen": ("HOST:PORT", "The address for browsers."),
    "log_format": ("text|json", "How the log is written, to standard error."),
}


def with_settings(*keys: str) -> Callable[[Command], Command]:
    """Gives a command --config, --set and a flag for each key, and passes it `settings`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def load(config: Path | None, overrides: tuple[str, ...], **arguments: Any) -> None:
            flags = dict(map(_split, overrides))
            flags |= {k: text for k in keys if (text := arguments.pop(_name_of(k))) is not None}
            settings = load_settings(config, os.environ, flags)
            if settings.log_format == "json":
                log_as_json()
            command(settings=settings, **arguments)

        options = [
            *map(_flag, keys),
            click.option("--config", type=FILE, envvar=f"{PREFIX}CONFIG", help="A TOML file."),
            click.option(
                "--set",
                "overrides",
                multiple=True,
                metavar="KEY=VALUE",
                help="Any setting, as in --set join.window=1h.",
            ),
        ]
        decorated: Command = load
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def route_option(command: Command) -> Command:
    """Goes under `with_settings`."""

    @click.option("--route", is_flag=True, help="Read the event topics through a router.")
    @functools.wraps(command)
    def routed(settings: Settings, route: bool, **arguments: Any) -> None:
        command(settings=replace(settings, routing="embedded") if route else settings, **arguments)

    return routed


def check_new_file(file: Path) -> None:
    """Before the work, so that none is lost."""
    if file.exists():
        raise ValueError(f"{file} exists; choose another name")
    check_writable(file, "name")


def check_writable(file: Path, what: str) -> None:
    """`what` is how the user chose the file."""
    if not os.access(file.parent, os.W_OK):
        raise ValueError(f"cannot write in {file.parent}; choose another {what}")


def wall_ms() -> int:
    return time.time_ns() // 1_000_000


def _flag(key: str) -> Callable[[Command], Command]:
    metavar, meaning = _FLAGS[key]
    name, default = "--" + _name_of(key).replace("_", "-"), defaults()[key] or "none"
    return click.option(name, metavar=metavar, help=f"{meaning}  [default: {default}]")


def _name_of(key: str) -> str:
    return key.rpartition(".")[2]


def _split(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not equals:
        raise ValueError("--set takes KEY=VALUE, as in --set join.window=1h")
    return key.strip(), value
