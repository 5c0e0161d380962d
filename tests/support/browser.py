"""Headless Chromium, kept from every host but those that a test names."""

from contextlib import contextmanager
from shutil import which

from playwright.sync_api import sync_playwright

from tests.support.stack import tool

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium():
    [name] = tool("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=which(name), args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()
