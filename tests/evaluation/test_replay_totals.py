"""Tests that are known only by their arms' totals."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from smcbandit.cli.main import main
from smcbandit.evaluation.past_tests import PastArm, PastTest
from smcbandit.evaluation.replay.totals import Urn, measure_dispersion

pytestmark = pytest.mark.slow

HEADER = "test,ad,impressions,clicks\n"
ONE, TWO = (
    'one,a,"20,000",600\none,Total,20100,200\n',
    "two,a,9000,90\ntwo,b,9000,95\ntwo,c,9000,400\n",
)
BY_DEVICE = "arm,device,views,clicks\na,phone,900,90\na,desk,100,1\nb,phone,100,10\nb,desk,900,9\n"


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def replay(text, *flags):
        (tmp_path / "tests.csv").write_text(text)
        result = CliRunner().invoke(main, ["replay", "tests.csv", "--runs=3", "--jobs=1", *flags])
        return result.stderr or json.loads((tmp_path / "tests-report.json").read_text())

    return replay


def test_a_clear_winner_gives_a_gain_short_of_serving_only_that(replay):
    report = replay(HEADER + ONE + TWO, "--arm", "ad")
    assert (report["rows"], report["clicks"]) == (67_100, 1385)
    assert report["campaigns"]["one"]["arms"] == ["a", "Total"]
    assert report["policies"]["adaptive"]["verdict"] == "better"
    assert 0.3 < report["campaigns"]["one"]["policies"]["adaptive"]["gain"]["value"] < 0.53


@pytest.mark.parametrize(
    "rows",
    [
        "Total,,67100,1385\n" + ONE + TWO,
        ONE + "one,,40100,800\n" + TWO + "two Total,,27000,585\n",
        "one,All,40100,800\n" + ONE + "two,All,27000,585\n" + TWO,
        ONE + TWO + "two,unused,0,0\nthree,x,0,0\n",
        ONE + TWO.replace("two,c", "two\u00a0,c") + "two,Average,9000,195\n",
    ],
    ids=range(5),
)
def test_rows_of_totals_and_empty_arms_change_nothing(replay, rows):
    clean = replay(HEADER + ONE + TWO, "--arm", "ad")
    assert replay(HEADER + rows, "--arm", "ad")["campaigns"] == clean["campaigns"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (HEADER + "one,a,9000,90\none,b,1000,30\n", [], "not split evenly: arm '#1' had 9,000"),
        (HEADER + TWO + "two,Total,30000,600\n", ["--arm", "ad"], "tests.csv:5 is called a total"),
        (HEADER + TWO, ["--value", "ad"], "--value needs a row for each impression"),
        (BY_DEVICE, [], "arm 'a' has several rows; name the column"),
        (BY_DEVICE, ["--feature", "device"], "arm 'b' had 900 impressions when 'a' had 100"),
        ("arm;impressions;clicks\na;5.055;116\nb;4.977;101\n", [], "a decimal or thousands"),
        (
            "date,arm,views,clicks\n2026-01-01,a,900,9\n2026-01-01,b,100,1\n"
            "2026-01-02,a,100,9\n2026-01-02,b,900,81\n",
            [],
            "arm 'a' had 900 impressions when 'b' had 100",
        ),
        (
            "date,ad,views,clicks\n20260101,a,900,9\n20260101,b,900,9\n"
            "20260102,a,900,81\n20260102,b,900,81\n",
            [],
            "name the arms' column with --arm",
        ),
    ],
    ids=range(8),
)
def test_totals_that_cannot_support_a_verdict_are_refused(replay, text, flags, message):
    assert message in replay(text, *flags)


@pytest.mark.parametrize(("assumed", "lowest", "highest"), [(3, -0.06, 0.06), (1, 0.3, 1)])
def test_an_arms_early_clicks_say_nothing_of_its_later_ones(assumed, lowest, highest):
    """Unless the clumps are overlooked. The arms are alike, and their clicks come in threes."""
    rng = np.random.default_rng(1)
    counts = np.array([np.full(4000, 10_000), 3 * rng.poisson(40, 4000)])
    urn = Urn(counts, assumed, rng)
    early = urn.draw(np.full(4000, 4000))
    assert lowest < np.corrcoef(early, urn.rates)[0, 1] < highest
    assert (early + urn.draw(np.full(4000, 6000)) == counts[1]).all()


def test_clumps_are_measured_on_identical_arms():
    rng = np.random.default_rng(1)

    def arm(text, mean):
        return PastArm("", text, {}, 10_000, 3 * int(rng.poisson(mean)))

    tests = [PastTest("", [arm("x", 30), arm("x", 30), arm("y", 90)]) for _ in range(1000)]
    assert measure_dispersion(tests) == (pytest.approx(3.3, abs=0.3),) * 2 + (1000,)
    assert measure_dispersion(tests[:5]) == (1, 5, 0)
