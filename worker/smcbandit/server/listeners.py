"""Puts the operations together as ASGI applications, and runs those under Uvicorn."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import uvicorn
import uvloop
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Router
from starlette.types import ASGIApp

from smcbandit.server.endpoint import Endpoint
from smcbandit.server.guards import admit_all, private_guard
from smcbandit.server.metrics import probes
from smcbandit.server.page.board import Board
from smcbandit.server.page.operations import page_operations
from smcbandit.server.private import private_operations
from smcbandit.server.public import Public
from smcbandit.server.shell import Shell
from smcbandit.service.config.address import Address
from smcbandit.service.config.server import ServerSettings
from smcbandit.service.timing import Clock

_MOST_CONNECTIONS = 10_000
_KEEP_ALIVE_SECONDS = 75  # longer than a load balancer's usual minute, so that it closes first
_LAST_REQUEST_SECONDS = 5


class Listener(NamedTuple):
    setting: str
    address: str
    app: ASGIApp
    proxies: Sequence[str] = ()  # whose X-Forwarded-For is believed


def server_listeners(shell: Shell, settings: ServerSettings, clock: Clock) -> list[Listener]:
    """The private one, and then any public one."""
    guard = private_guard(settings.checked_token())
    operations = private_operations(shell, settings) + page_operations(shell.board, shell.notice)
    endpoints = {"private": [Endpoint(each, guard, clock) for each in operations]}
    unguarded = [Endpoint(each, admit_all, clock) for each in probes(shell, endpoints)]
    app = _router(endpoints["private"] + unguarded)
    listeners = [Listener("server.listen", settings.listen, app)]
    if settings.public_listen:
        public = Public(shell, settings)
        endpoints["public"] = [Endpoint(each, public.guard, clock) for each in public.operations()]
        app = CORSMiddleware(
            _router(endpoints["public"]),
            allow_origins=public.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["If-None-Match"],
            expose_headers=["ETag", "Retry-After"],
        )
        address, proxies = settings.public_listen, settings.proxies()
        listeners.append(Listener("server.public_listen", address, app, proxies))
    return listeners


def page_listener(board: Board, settings: ServerSettings, clock: Clock) -> Listener:
    """The results page alone."""
    guard = private_guard(settings.checked_token())
    endpoints = [Endpoint(each, guard, clock) for each in page_operations(board, lambda: None)]
    return Listener("server.listen", settings.listen, _router(endpoints))


@contextmanager
def listening(listeners: Sequence[Listener], stopping: threading.Event) -> Iterator[list[Address]]:
    """On one thread, and yields the addresses in use. Leaving waits for the requests under way.

    Should the listeners fail, that sets `stopping`.
    """
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    servers = [uvicorn.Server(_config(each)) for each in listeners]
    with ExitStack() as stack:
        sockets = [stack.enter_context(_bind(each)) for each in listeners]
        addresses = [Address(*each.getsockname()[:2]) for each in sockets]

        async def serve() -> None:
            await asyncio.gather(*(a.serve([b]) for a, b in zip(servers, sockets, strict=True)))

        served = stack.enter_context(ThreadPoolExecutor(1)).submit(uvloop.run, serve())
        served.add_done_callback(lambda _: stopping.set())
        try:
            yield addresses
        finally:
            for server in servers:
                server.should_exit = True
            served.result()


def _router(endpoints: Sequence[Endpoint]) -> ASGIApp:
    missing = JSONResponse({"error": "there is no such path on this listener"}, 404)
    return Router([each.route for each in endpoints], redirect_slashes=False, default=missing)


def _config(listener: Listener) -> uvicorn.Config:
    return uvicorn.Config(
        listener.app,
        # Unlike httptools, it bounds headers, and reads the body when Java offers an upgrade.
        http="zttp",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=bool(listener.proxies),
        forwarded_allow_ips=list(listener.proxies),
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_LAST_REQUEST_SECONDS,
    )


def _bind(listener: Listener) -> socket.socket:
    address = Address.parse(listener.setting, listener.address)
    try:
        return socket.create_server(address, family=address.family)
    except OSError as error:
        raise address.unusable(listener.setting, error) from None
