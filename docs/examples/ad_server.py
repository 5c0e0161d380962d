"""A page with one headline, and the redirect that logs its clicks.

python docs/examples/ad_server.py --bootstrap localhost:9092
"""

import argparse
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from html import escape
from urllib.parse import parse_qsl, urlencode
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from smcbandit.client import Client

CAMPAIGN = "front-page"
HEADLINES = {
    "plain": "Council approves new bridge",
    "question": "Is this the end of the ferry queue?",
    "number": "Bridge cuts crossing to <5 minutes & costs less",
}


def application(client: Client) -> WSGIApplication:
    def front_page(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        device = "phone" if "Mobi" in request.get("HTTP_USER_AGENT", "") else "desktop"
        choice = client.choose(CAMPAIGN, {"device": device}, eligible=HEADLINES)
        if choice is None:  # an operator has paused the campaign
            return _page(respond, "<p>No news today.</p>")
        link = "/click?" + urlencode({"impression": client.log_impression(choice)})
        return _page(respond, f'<a href="{escape(link)}">{escape(HEADLINES[choice.arm_id])}</a>')

    def click(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if impression_id := dict(parse_qsl(request["QUERY_STRING"])).get("impression"):
            client.log_click(CAMPAIGN, impression_id)
        # The target is the server's own. One taken from the query would be an open redirect.
        respond("302 Found", [("Location", "/story"), ("Cache-Control", "no-store")])
        return []

    def story(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        return _page(respond, '<p>The bridge opens in May.</p><a href="/">Back</a>')

    def not_found(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        respond("404 Not Found", [])
        return []

    routes: dict[str, Callable[[WSGIEnvironment, StartResponse], Iterable[bytes]]]
    routes = {"/": front_page, "/click": click, "/story": story}
    return lambda request, respond: routes.get(request["PATH_INFO"], not_found)(request, respond)


def _page(respond: StartResponse, body: str) -> Iterable[bytes]:
    # A cached page would be an impression that nobody logged.
    respond("200 OK", [("Content-Type", "text/html; charset=utf-8"), ("Cache-Control", "no-store")])
    return [f"<!doctype html><title>The Daily Example</title>{body}".encode()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--bootstrap", default="localhost:9092")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the last events are sent
    with suppress(KeyboardInterrupt), Client(arguments.bootstrap) as own_client:
        print(f"Serving http://127.0.0.1:{arguments.port}/")
        make_server("127.0.0.1", arguments.port, application(own_client)).serve_forever()
