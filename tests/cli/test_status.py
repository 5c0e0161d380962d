import json

import msgspec
import pytest
from click.testing import CliRunner

from smcbandit.cli import status as command
from smcbandit.cli.main import main
from tests.support.decisions import decision

WINNER = {"ctr": 0.0118, "probability_best": 1.0, "clicks": 1500, "impressions": 127_000}
STORIES = {
    f"story-{n:03}": decision({"A": 0.1, "B": 0.9}, {"B": WINNER}, campaign_id=f"story-{n:03}")
    for n in range(200)
}
ODD = decision(
    {"a": 0.5, "b": 0.5},
    {"b": WINNER | {"text": "Line\none \x1b[2J\xa0[red]" + "x" * 400}, "p": {"state": "paused"}},
    status="frozen",
    hold="clicks_silent",
    spec_error="no such key",
)


@pytest.fixture
def status(monkeypatch):
    monkeypatch.setattr(command, "read_decisions", lambda _: STORIES | {"日本\n": ODD})
    return lambda *arguments: CliRunner().invoke(main, ["status", *arguments]).output.splitlines()


def test_each_campaign_has_one_line_whatever_its_text(status):
    heading, first, *rest, odd = status()
    assert heading == "campaign   impressions  clicks  verdict"
    assert first == "story-000      127,000   1,500  B has won: +18%"
    assert len(rest) == 199
    assert odd == (
        "日本\\n         127,000   1,500  "
        f'"Line\\none \\x1b[2J\xa0[red]{"x" * 36}…" has won: +18% '
        "[frozen, 1 arm paused, not learning, spec refused]"
    )
    assert len(status("story-01*")) == 1 + 10


def test_a_named_campaign_has_its_arms_and_its_troubles_in_full(status):
    assert "story-007: B has won: +18%" in status("story-007")
    assert [line.split()[1] for line in status("story-007")[2:4]] == ["B", "A"]
    assert status("日本\n")[-1].endswith("its newest spec is not in use: no such key")


def test_json_is_the_whole_decisions(status):
    assert json.loads(status("--json", "story-*")[0]) == msgspec.to_builtins(STORIES)
