"""The page's files, and the two requests that its script repeats."""

from collections.abc import Callable
from typing import Annotated
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct

from smcbandit.server.operation import Call, Operation, RefusedError, Reply, json_reply
from smcbandit.server.page.board import Board
from smcbandit.server.static import static

_FILES = ("page.mjs", "dom.mjs", "detail.mjs", "chart.mjs", "page.css", "icon.svg")


class Query(Struct):
    id: str = ""
    search: Annotated[str, Meta(max_length=200)] = ""
    only: str = "all"
    count: Annotated[int, Meta(ge=1, le=1000)] = 50


def page_operations(board: Board, notice: Callable[[], str | None]) -> list[Operation]:
    def listing(call: Call) -> Reply:
        query = _query_of(call)
        found = board.listing(query.search, query.only, query.count, call.now_ms)
        found.notice = notice()
        return json_reply(found)

    def detail(call: Call) -> Reply:
        return json_reply(board.detail(_query_of(call).id, call.now_ms))

    return [
        static("/", "index.html"),
        *(static(f"/page/{name}", name) for name in _FILES),
        Operation("GET", "/page/campaigns", listing, is_slow=True),
        Operation("GET", "/page/campaign", detail, is_slow=True),
    ]


def _query_of(call: Call) -> Query:
    try:
        return msgspec.convert(dict(parse_qsl(call.query.decode())), Query, strict=False)
    except ValueError as error:
        raise RefusedError(400, str(error)) from None
