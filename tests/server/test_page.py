"""The results page, in Chromium."""

import re
import subprocess
import sys
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from smcbandit.wire.decisions import Lift, Worth
from smcbandit.wire.records import PlainRecord
from tests.support.browser import chromium
from tests.support.decisions import decision
from tests.support.events import HOUR, MINUTE, T0

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

MARKUP = '<img src=x onerror="window.hit=1"></script>&amp;'
PHONE = {"width": 360, "height": 700}


def story(name, chance=0.99, impressions=1000, text="Café opens", **fields):
    rate = {"ctr_low": 0.01, "ctr_high": 0.04, "impressions": impressions, "clicks": 60}
    arms = {
        "a": rate | {"ctr": 0.02, "probability_best": 1 - chance},
        "b": rate | {"ctr": 0.03, "probability_best": chance, "text": text},
    }
    return decision({"a": 0.1, "b": 0.9}, arms, **{"campaign_id": name, "ts_ms": T0} | fields)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """No page may have a script error, or ask another host for anything."""
    contexts, faults = [], []

    def visit(url, fragment="", **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda each: each.url.startswith(url) or faults.append(each.url))
        page.goto(f"{url}/#{fragment}")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def test_it_shows_a_campaign_and_follows_it_without_losing_the_focus(serve, visit):
    server = serve(story("c", chance=0.6, ts_ms=T0 - MINUTE))
    page = visit(server.url)
    expect(page.locator("main .verdict")).to_have_text("Too early")
    page.locator("#list a").focus()
    lift = Lift(0.2, 0.1, 0.3, 100, 10)
    server.feed(story("c", sequence=2, lift=lift, hold="clicks_silent", spec_error="no such key"))
    expect(page.locator(".verdict")).to_have_text(["Café opens has won: +50%"] * 2)
    expect(page.locator("#list a")).to_be_focused()
    expect(page.locator("tbody tr").first).to_contain_text("3.00% 1.00% to 4.00%99%90%")
    expect(page.locator("dl")).to_contain_text("+20.0%95% interval +10.0% to +30.0%")
    expect(page.locator(".alert")).to_contain_text(["clicks that they should", "no such key"])
    expect(page.locator("figure path")).to_have_count(2)

    server.shell.choosers.take([PlainRecord(0, 0, b"c", None)])
    expect(page.locator("#list")).to_contain_text("No campaigns yet")
    server.close()
    expect(page.locator("#notice")).to_contain_text("cannot be reached")


def test_among_thousands_it_draws_few_and_finds_one(serve, visit):
    many = [story(f"story-{n}", 0.5, impressions=n, text=f"Line {n}") for n in range(5000)]
    old = story("old", impressions=10**6, ts_ms=T0 - 2 * HOUR, expires_ms=T0 - HOUR)
    page = visit(serve(*many, old).url)
    names = page.locator("#list h3 bdi")
    expect(names).to_have_count(50)
    expect(names.first).to_have_text("story-4999")
    page.get_by_text("Show more (4,951 left)").click()
    expect(names).to_have_count(100)
    page.get_by_text("Trouble 1").click()
    expect(page.locator("#list h3")).to_have_text(["oldstale"])
    page.get_by_text("All 5,001").click()
    for words, found in [("OPENS cafe", ["old"]), ("line 1234", ["story-1234"]), (".*", [])]:
        page.fill("#search", words)
        expect(names).to_have_text(found)


def test_users_text_stays_text_and_fits_a_phone(serve, visit):
    name = f"{MARKUP}/?#&%" + "w" * 200
    hostile = story(name, text=MARKUP + "w" * 400, spec_error=MARKUP, goal="value")
    hostile.arms["__proto__"] = replace(hostile.arms["a"], state="paused", worth=Worth(2, 1, 3))
    page = visit(serve(hostile).url, viewport=PHONE)
    overflows = "[...document.querySelectorAll('html, main, #list')].some(e => e.scrollWidth > 360)"
    expect(page.locator("#list h3 bdi")).to_have_text(name)
    assert not page.evaluate(overflows)
    expect(page.locator("main")).to_be_hidden()
    page.locator("#list a").click()
    expect(page.locator("h1 bdi")).to_be_visible()
    expect(page.locator("tbody th > bdi")).to_contain_text([MARKUP, "a", "__proto__"])
    expect(page.locator("tbody tr").last).to_contain_text("2,000 1,000 to 3,000")
    assert not page.evaluate(overflows)
    assert page.evaluate("[window.hit ?? 0, document.images.length]") == [0, 1]  # the logo
    page.get_by_text("All campaigns").click()
    expect(page.locator("#search")).to_be_visible()


def test_the_token_is_its_password_and_a_link_leads_to_one_campaign(serve, visit):
    server = serve(story("a b"), token="0123456789abcdef", ready=False)
    credentials = {"username": "editor", "password": "0123456789abcdef"}
    page = visit(server.url, urlencode({"campaign": "a b"}), http_credentials=credentials)
    expect(page).to_have_title("a b · smcbandit")
    expect(page.locator("#notice")).to_contain_text("may be out of date")


def test_the_demo_shows_it_with_no_kafka(visit):
    command = [sys.executable, "-u", "-m", "smcbandit", "demo", "--page", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            over = next(line for line in demo.stdout if "The day is over" in line)
            page = visit(re.search(r"http://\S+", over)[0])
            expect(page.locator("#list a")).to_have_count(8)
            expect(page.locator("main .verdict bdi")).to_contain_text("Last chance")
        finally:
            demo.terminate()
    assert demo.returncode == 0
