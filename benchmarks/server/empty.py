"""The yardstick: a Starlette handler that does nothing, under the same Uvicorn."""

import gc
import sys

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from smcbandit.cli.daemon import stop_on_signals
from smcbandit.server.listeners import Listener, listening


async def empty(request: Request) -> Response:
    return Response()


if __name__ == "__main__":
    app = Starlette(routes=[Route("/v1/choose", empty, methods=["POST"]), Route("/readyz", empty)])
    gc.freeze()
    with listening([Listener("", sys.argv[1], app)], stopping := stop_on_signals()):
        stopping.wait()
