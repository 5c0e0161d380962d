import gzip
import json
from datetime import UTC, datetime

import duckdb
import numpy as np
import pytest
from click.testing import CliRunner

from smcbandit.cli.main import main
from smcbandit.tables import opening

pytestmark = pytest.mark.slow

_RNG = np.random.default_rng(1)
ROWS = [
    (1_767_225_600 + 60 * n, str(_RNG.choice(["a", "b, c"])), int(_RNG.random() < 0.3), n % 7 + 0.5)
    for n in range(60)
]
HEADER = ["timestamp", "arm", "click", "age"]


def csv_text(rows=ROWS, header=HEADER, delimiter=",", cell=lambda column, value: str(value)):
    def quoted(text):
        return f'"{text}"' if delimiter in text else text

    lines = [header, *([quoted(cell(*each)) for each in enumerate(row)] for row in rows)]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def with_times(spell):
    return csv_text(cell=lambda column, value: str(value) if column else spell(value))


def json_text(record):
    return "".join(json.dumps(record(*row)) + "\n" for row in ROWS)


def in_digits(pattern):
    return with_times(lambda s: datetime.fromtimestamp(s, UTC).strftime(pattern))


def figures(report):
    assert isinstance(report, dict), report
    return {key: report[key] for key in ("rows", "clicks", "arms", "policies")}


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("smcbandit.evaluation.report._svg", lambda figure: "")  # it is slow

    def replay(content, *flags, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        quick = ["--runs", "1", "--jobs", "1", "--batch", "20", "--output", "log-report.html"]
        result = CliRunner().invoke(main, ["replay", name, *quick, *flags])
        if result.exit_code:
            assert isinstance(result.exception, SystemExit), result.exception
            return result.stderr
        return json.loads((tmp_path / "log-report.json").read_text())

    return replay


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + csv_text().replace("\n", "\r\n"),
        csv_text(delimiter=";", cell=lambda n, v: str(v).replace(".", ",") if n == 3 else str(v)),
        csv_text(delimiter="\t"),
        "Clicks, January; all arms\n\n" + csv_text().replace("\n", "\n,,,\n\n"),
        csv_text(header=[" TimeStamp", "Arm ID", "CLICKED ", "Age"]),
        csv_text(ROWS[:30]) + csv_text(ROWS[30:]),
        csv_text(ROWS[::-1]),
        csv_text(cell=lambda n, v: ["FALSE", "Yes"][v] if n == 2 else str(v)),
        with_times(lambda s: str(1000 * s)),
        with_times(lambda s: str(10**9 * s)),
        with_times(lambda s: datetime.fromtimestamp(s, UTC).strftime("%Y-%m-%d %H:%M:%S")),
        with_times(
            lambda s: datetime.fromtimestamp(s + 7200, UTC).strftime("%Y-%m-%dT%H:%M+02:00")
        ),
        json_text(
            lambda s, arm, y, age: {
                "ts_ms": 1000 * s,
                "arm": arm,
                "click": y > 0,
                "context": {"age": age},
            }
        ),
        json_text(
            lambda s, arm, y, age: (
                {"time": s, "arm": arm, "age": age} | {"clicked": True}
                if y
                else {"time": s, "arm": arm, "age": age}
            )
        ),
        csv_text(cell=lambda n, v: ["", "1"][v] if n == 2 else str(v)),
        csv_text(cell=lambda n, v: v.replace(" ", "\u00a0\u200b") if n == 1 else str(v)),
        csv_text(ROWS[:30]).replace("\n", "\r\n") + csv_text(ROWS[30:]).replace("\n", "\r"),
        'A "report\n' + "filter: on\n" * 300 + csv_text(),
        csv_text().replace("\n", "\nTotal,,19,\n", 1) + "Grand total,,19\n",
        csv_text() + "1767229200,NULL,0,1\n1767229200,\\N,0,1\n1767229200,,0,1\n",
        gzip.compress(csv_text().encode(), mtime=0),
        in_digits("%Y%m%d%H%M"),
        in_digits("%Y%m%d%H%M%S"),
        in_digits("%Y%m%dT%H%M%SZ"),
    ],
    ids=lambda content: repr(content[:45]),
)
def test_files_as_people_save_them_give_the_same_result(replay, content):
    clean = figures(replay(csv_text(), "--numeric", "age"))
    assert (clean["rows"], clean["clicks"]) == (60, sum(row[2] for row in ROWS))
    assert figures(replay(content, "--numeric", "age")) == clean


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (with_times(lambda s: str((s - ROWS[0][0]) // 60)), ["--time-unit", "min"]),
        (with_times(lambda s: str(1000 * (s - ROWS[0][0]))).replace("timestamp", "ts_ms"), []),
        (in_digits("%d/%m/%Y %H:%M"), ["--time-format", "%d/%m/%Y %H:%M"]),
        (csv_text(cell=lambda n, v: str(-v if n == 2 else v)), ["--cost", "click"]),
        (csv_text(cell=lambda n, v: str(1 - v if n == 2 else v)), ["--cost", "click"]),
        (json_text(lambda s, arm, y, _: {"time": s, "arm": arm, "_label_cost": -y}), []),
        (
            json_text(lambda s, arm, y, _: {"time": s, "arm": arm, "o": [{"v": 1.0}] * y}),
            ["--click", "o.0.v"],
        ),
        (csv_text().replace(",a,", ",A,", 3), ["--case", "ignore"]),
        (csv_text(header=["time", "campaign", "click", "age"]), ["--arm", "campaign"]),
    ],
    ids=lambda value: repr(value[:45]),
)
def test_a_flag_reads_what_is_laid_out_otherwise(replay, content, flags):
    found, clean = figures(replay(content, *flags)), figures(replay(csv_text()))
    assert found.pop("policies")["adaptive"]["dr"] == pytest.approx(
        clean.pop("policies")["adaptive"]["dr"], rel=0.01
    )
    assert found == clean


def test_parquet_is_read_whatever_its_name(replay, tmp_path):
    clean = figures(replay(csv_text(), "--numeric", "age"))
    duckdb.connect().execute(
        "COPY (SELECT to_timestamp(timestamp) AS time, arm, click > 0 AS click, "
        "{'age': age} AS context FROM 'log.csv') TO 'log.parquet'"
    )
    content = (tmp_path / "log.parquet").read_bytes()
    assert figures(replay(content, "--numeric", "age", name="it's [a=1]*.bin")) == clean
    assert "it's [a=1]*.bin cannot be read" in replay(content[:-50], name="it's [a=1]*.bin")


@pytest.mark.parametrize(
    "spell", [json.dumps, str, "|".join, lambda arms: "{" + ",".join(arms) + "}", " ".join]
)
def test_a_policy_keeps_to_the_eligible_arms_however_they_are_listed(replay, spell):
    """Arm b earns most only because keen visitors alone may see it."""
    rng, rows = np.random.default_rng(1), []
    for number in range(3000):
        arms = ["a", "c", "unused"] + ["b"] * (is_keen := number % 2 == 0)
        arm, listed = rng.choice(sorted({*arms} - {"unused"})), spell(arms).replace('"', '""')
        rows.append(f'{arm},{int(rng.random() < 0.1 + 0.5 * is_keen)},"{listed}"\n')
    found = replay("arm,click,eligible\n" + "".join(rows), "--batch", "300")["policies"]["adaptive"]
    assert (found["verdict"], found["dr"]) == ("cannot tell", pytest.approx(0.35, abs=0.03))


def test_campaigns_are_evaluated_apart_and_one_that_cannot_be_is_named(replay):
    rng, rows = np.random.default_rng(1), ["solo,a,1\n"] * 5
    for campaign, arm in rng.choice(2, (4000, 2)):
        rows.append(f"{'xy'[campaign]},{'AB'[arm]},{int(rng.random() < 0.3 * (campaign == arm))}\n")
    report = replay("campaign_id,arm,click\n" + "".join(rows), "--batch", "100")
    assert "only one arm" in report["left_out"]["solo"]
    assert report["rows"] == 4000
    for found in (report, report["campaigns"]["x"], report["campaigns"]["y"]):
        assert found["policies"]["adaptive"]["gain"]["value"] == pytest.approx(0.9, abs=0.15)


def test_values_are_the_goal_when_they_are_named(replay):
    """Arm a has twice the clicks, and b four times the value for each."""
    rng, rows = np.random.default_rng(1), []
    for arm in rng.choice(2, 6000):
        value = (rng.random() < 0.2 / (1 + arm)) * rng.uniform(500, 1500) * 4**arm
        rows.append(f'{"ab"[arm]},{int(value > 0)},"${value:,.2f}"\n')
    content = "arm,click,revenue\n" + "".join(rows)
    by_clicks = replay(content, "--batch", "300")
    assert by_clicks["policies"]["adaptive"]["dr"] == pytest.approx(0.2, abs=0.025)
    assert "give --value" in " ".join(by_clicks["notes"])
    by_value = replay(content, "--batch", "300", "--value", "revenue")
    assert by_value["policies"]["adaptive"]["dr"] == pytest.approx(400, abs=60)


def test_a_wide_feature_is_learned_from(replay):
    rng = np.random.default_rng(1)
    sites, arms = rng.zipf(1.3, 20_000) % 5000, rng.choice(2, 20_000)
    clicks = rng.random(20_000) < 0.05 + 0.2 * (sites % 2 == arms)
    rows = "".join(
        f"{a},{int(y)},s{site}\n" for a, y, site in zip(arms, clicks, sites, strict=True)
    )
    flags = [["--batch", "1000", *more] for more in ([], ["--feature", "site"])]
    blind, seeing = (replay("arm,click,site\n" + rows, *own)["policies"] for own in flags)
    assert seeing["adaptive"]["gain"]["low"] > blind["adaptive"]["gain"]["high"]


@pytest.mark.parametrize("is_sticky", [True, False])
def test_only_first_visits_count_where_visitors_keep_their_arm(replay, is_sticky):
    rng = np.random.default_rng(3)
    visitors, keenness = rng.integers(60, size=6000), rng.beta(0.3, 2, 60)
    keenness[0:6:2] = 0.9  # by chance, they have the same arm
    arms = visitors % 2 if is_sticky else rng.integers(2, size=6000)
    rows = zip(visitors, arms, (rng.random(6000) < keenness[visitors]).astype(int), strict=True)
    content = "user_id,arm,click\n" + "".join(f"{u},{a},{y}\n" for u, a, y in rows)
    anonymous = "".join(f"000,{arm},0\n" for arm in rng.integers(2, size=9000))
    assert replay(content + anonymous, "--batch", "900")["rows"] == 9000 + (
        60 if is_sticky else 6000
    )
    report = replay(content, "--batch", "300")
    assert report["rows"] == (60 if is_sticky else 6000)
    assert report["policies"]["adaptive"]["verdict"] != "better"
    if is_sticky:
        overlooked = replay(content, "--batch", "300", "--visitor", "none")
        assert overlooked["policies"]["adaptive"]["verdict"] == "better"


def test_an_arm_that_is_replaced_within_a_day_and_a_missing_propensity_are_allowed_for(replay):
    rng = np.random.default_rng(1)
    arms = [rng.choice(["a", "b" if n < 3000 else "c"]) for n in range(6000)]
    rows = (f"20260101,{arm},{int(rng.random() < 0.05 + 0.1 * (arm != 'a'))},0.5\n" for arm in arms)
    report = replay("date,arm,click,propensity\n20260101,a,0,\n" + "".join(rows), "--batch", "200")
    assert report["policies"]["adaptive"]["verdict"] == "better"
    assert "No propensity is given in 1 of the rows" in str(report["notes"])


def test_rows_that_an_export_has_sorted_by_arm_within_a_day_are_shuffled(replay):
    rows = (
        f"2026010{day},{arm},{int(n < 20)}\n" for day in "123" for arm in "ab" for n in range(200)
    )
    report = replay("date,arm,click\n" + "".join(rows))
    assert report["policies"]["adaptive"]["verdict"] == "cannot tell"


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (
            csv_text(header=["time", "ad", "click", "age"]),
            [],
            "name one with --arm. It has 'time', 'ad'",
        ),
        (csv_text(), ["--propensity", "p"], "no column 'p'"),
        (csv_text(), ["--method", "ips"], "IPS needs each row's propensity"),
        (csv_text(), ["--propensity", "age"], "log.csv:3: propensity '1.5' must be above 0"),
        (csv_text(header=["time", "arm", "click", "Click"]), [], "more than one column"),
        (
            with_times(lambda _: "01/02/2026 09:00"),
            [],
            "log.csv:2: time '01/02/2026 09:00' must be like",
        ),
        (with_times(lambda _: "1.76723E+12"), [], "must be like"),
        (with_times(lambda _: "2026-01-02 09:00:00 CST"), [], "must be like"),
        (with_times(lambda s: str(s % 10_000)), [], "If times count from zero, give --time-unit"),
        (in_digits("%y%m%d%H"), [], "if they are dates in digits, --time-format"),
        (csv_text() + "0,a,0,1\n", ["--time-unit", "s"], "log.csv:62: time '0' is years before"),
        (csv_text(), ["--time-format", "%Q"], "--time-format '%Q' is not like"),
        (csv_text() + "1767229200,a,-1,1\n", [], "name the column with --cost"),
        (csv_text(header=["time", "arm", "loss", "x"]), ["--click", "loss"], "'loss' is a cost"),
        (csv_text(), ["--cost", "age"], "log.csv:2: cost '0.5' is above 0"),
        (csv_text() + "1767229200,A,0,1\n", [], "is arm 'A' the same as 'a'?"),
        (csv_text(header=["time", "arm", "x", "value"]), [], "'value' is what each impression"),
        (with_times(lambda _: "09:30:00"), [], "has no date; name the dates' column"),
        ("arm,click\n" + "a,0\n" * 200 + "b,1\n" * 200, [], "is sorted by arm"),
        ("arm,click,position\n" + "a,1,1\nb,0,2\n" * 200, [], "for some values of 'position'"),
        (csv_text(), ["--eligible", "age"], "log.csv:2: eligible '0.5' does not list the arm"),
        ('x\n\narm,click\n"a\nb",0\n\nb,"1\na,0\n', [], "line 7 has a quote that is never closed"),
        ('x\n\narm,click\n"a\nb",0\n\nb,7\n', [], "log.csv:7: click '7'"),
        ('arm,click\n"a" b,0\n', [], "log.csv cannot be read: line 2"),
        ('{"arm": "a", "click": 1}\n\n{"arm": "b", "click": 3}', [], "log.csv:3: click '3'"),
        (
            '{"arm": "a", "click": 1}\n{"arm": "b", "cl',
            [],
            "log.csv cannot be read: Malformed JSON",
        ),
        (gzip.compress(csv_text().encode(), mtime=0)[:-20], [], "is cut short or damaged"),
        (b"PK\x03\x04 a sheet", [], "is a workbook"),
        (b"\x28\xb5\x2f\xfd\x00", [], "is compressed with zstd"),
        (csv_text() + "1767229200,a,2,1\n", [], "log.csv:62: click '2' must be 0 or 1"),
        (
            csv_text() + "1767229200,b, c,0,1\n",
            [],
            "log.csv:62 does not have the header's 4 fields",
        ),
        (csv_text() + '1767229200,a,0,"1,234"\n', ["--numeric", "age"], "a decimal or thousands"),
        (csv_text().encode("utf-16"), [], "is not UTF-8"),
        (csv_text().replace("a,", "é,").encode("latin-1"), [], "is not UTF-8"),
        ("", [], "has no rows"),
        (csv_text(ROWS[:1]), [], "only one arm"),
        ('[\n  {"arm": "a"}\n]', [], "is one JSON array"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_wrong_or_ambiguous_is_named(replay, content, flags, message):
    assert message in replay(content, *flags)


def test_every_policy_runs_in_other_processes_with_the_same_result(replay):
    flags = "--paper", "--numeric", "age", "--runs", "2"
    alone = replay(csv_text(), *flags)
    assert len(alone["policies"]) == 10
    assert replay(csv_text(), *flags, "--jobs", "2") == alone


def test_a_file_past_the_limit_is_refused(replay, monkeypatch):
    monkeypatch.setattr(opening, "MOST_ROWS", 50)
    monkeypatch.setattr(opening, "_HEAD_SIZE", 100)
    assert "more than 50 rows" in replay(csv_text())


def test_the_report_never_overwrites_the_log(replay):
    assert "would overwrite" in replay(csv_text(), name="log-report.json")


def test_names_stay_text_in_the_page(replay, tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    name = r"_<script>$\frac{$ 新"
    assert name in replay(csv_text().replace(",a,", f",{name},"))["arms"]
    page = (tmp_path / "log-report.html").read_text()
    assert "<script" not in page
    assert r"_&lt;script&gt;$\frac{$ 新" in page


@pytest.mark.parametrize(
    ("name", "estimator", "clicks"), [("random", "uniform", 46), ("bts", "ips", 69)]
)
def test_the_open_bandit_logs_run_and_are_too_small_to_tell(
    replay, data_folder, name, estimator, clicks
):
    content = (data_folder / "open-bandit" / f"{name}-men.csv").read_bytes()
    flags = "--paper", "--policy", "adaptive", "--runs", "2", "--batch", "500"
    report = replay(content, *flags, "--feature", "position")
    assert (report["rows"], report["clicks"], report["estimator"]) == (10_000, clicks, estimator)
    assert "too few clicks to tell" in report["notes"][0]
    random = report["policies"]["random"]["ctr"]
    assert random["low"] < 46 / 10_000 < random["high"]
    assert name == "bts" or random["value"] == pytest.approx(46 / 10_000, rel=0.03)
