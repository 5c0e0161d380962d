import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from smcbandit.service.config.settings import EventTopic, Settings
from smcbandit.stream.ingest.reader import EventReader
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.wire.events import Click
from smcbandit.wire.inputs import Input
from smcbandit.wire.records import PlainRecord
from tests.support.events import DAY, HOUR, MINUTE, T0

WHEN = T0 + 12 * DAY + 15 * HOUR + 30 * MINUTE  # 13 January 2026, 15:30 UTC
BERLIN = 'timezone = "Europe/Berlin"'


def at(value):
    return {"impression_id": 1, "campaign_id": "c", "t": value}


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ("", "2026-01-13T15:30:00Z"),
        ("", "2026-01-13 21:00:00.000000001+05:30"),
        ("", "2026-01-13 15:30:00.000000 UTC"),  # BigQuery
        ("", "2026-01-13 07:30:00.000 -0800"),  # Snowflake
        ("", "2026-01-13 15:30:00.000 Z"),
        ("", "2026-01-13 16:30:00+01"),  # PostgreSQL
        ("", "2026-01-13 16:30:00.0000000 +01:00"),  # SQL Server
        ("", "2026-01-13 12:30:00.000 America/Argentina/Buenos_Aires"),  # Trino
        (BERLIN, "2026-01-13 16:30:00"),  # MySQL
        (BERLIN, "2026-01-13 15:30:00 UTC"),
        (BERLIN, "2026-01-13 16:30:00,000"),
        (BERLIN, "2026/01/13 04:30:00 PM"),
        (BERLIN, "2026-01-13 04:30:00 PM"),
        ("", "2026-01-13T16:30+01:00[Europe/Paris]"),  # Java's ZonedDateTime
        ("", "2026-01-13T15:30Z[UTC]"),
        ("", "2026-01-13T16:30:00+01:00[GMT+01:00]"),
        ("", "2026-01-13T15:30:00.000+0000"),
        ("", "Tue Jan 13 15:30:00 UTC 2026"),  # Java's Date
        (BERLIN, "Tue Jan 13 16:30:00 CET 2026"),
        (BERLIN, "Jan 13, 2026, 4:30:00\u202fPM"),  # Gson
        (BERLIN, [2026, 1, 13, 16, 30]),  # Jackson
        (BERLIN, [2026, 1, 13, 16, 29, 59, 999_999_999]),
        ("", {"epochSecond": WHEN // 1000, "nano": 0}),
        ("", {"seconds": WHEN // 1000 - 1, "nanos": 999_999_999}),
        ("", "Tue, 13 Jan 2026 15:30:00 GMT"),
        ("", "Tue Jan 13 2026 16:30:00 GMT+0100 (Central European Standard Time)"),  # JavaScript
        ("", "2026-01-13 16:30:00 +0100 CET m=+0.000012"),  # Go
        ("", "2026-01-13 15:30:00 +0000 UTC"),
        ('time_format = "%d/%b/%Y:%H:%M:%S %z"', "13/Jan/2026:16:30:00 +0100"),
        (f'time_format = "%Y%m%d%H%M%S"\n{BERLIN}', 20260113163000),
        (f'time_format = "%d.%m.%Y %H:%M %Z"\n{BERLIN}', "13.01.2026 15:30 UTC"),
        (f'time_format = "%Y%m%dT%H%MZ"\n{BERLIN}', "20260113T1530Z"),
        (f'epoch = "local"\n{BERLIN}', WHEN + HOUR),  # Debezium
        (BERLIN, WHEN),
        ("", {"_seconds": str(WHEN // 1000), "_nanoseconds": 0}),
        ("", str(WHEN)),
        ('time_unit = "s"', f"{WHEN / 1000:.9E}"),
        ('time_unit = "s"', WHEN / 1000),
        ('time_unit = "us"', WHEN * 1000),
        ('time_unit = "ns"', WHEN * 10**6),
    ],
)
def test_times_as_teams_write_them(decode, settings, value):
    assert decode(f'{settings}\nfields.ts_ms = "t"', at(value)) == [Click(1, "c", WHEN)]


@pytest.mark.parametrize(
    ("settings", "value", "detail"),
    [
        ("", "2026-01-01T00:00:00", "set clicks.timezone"),
        ("", "2026-01-01 00:00:00 Mars/Olympus", "Mars/Olympus"),
        (BERLIN, "2026-01-01 00:00:00 Mars/Olympus", "Mars/Olympus"),
        (BERLIN, "Tue Jan 13 09:30:07 CST 2026", "09:30:07 CST 2026: it has CST, which several"),
        (BERLIN, "01/02/2026 10:00", "set clicks.time_format"),
        (BERLIN, "13.01.2026 10:00", "set clicks.time_format"),
        (BERLIN, "26-01-13 10:00", "set clicks.time_format"),
        (BERLIN, "Jan 13 10:00:00", "could mean several times"),
        (BERLIN, "10:00:00", "could mean several times"),
        ("", "yesterday", "`t`"),
        ("", [], "not a time"),
        ("", True, "not a time"),
        ("", "1e999", "`t`"),
        ("", None, "has no `t`"),
    ],
)
def test_an_ambiguous_time_is_refused(decode, settings, value, detail):
    (refusal,) = decode(f'{settings}\nfields.ts_ms = "t"', at(value))
    assert detail in refusal.detail


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("America/New_York", "2026-03-08T07:00Z"),
        ("America/New_York", "2026-11-01T06:00Z"),
        ("Europe/Dublin", "2026-10-25T01:00Z"),
        ("Australia/Lord_Howe", "2026-04-04T15:00Z"),  # by half an hour
    ],
)
@pytest.mark.parametrize(
    ("gap_s", "record_delay_ms"),
    [(2000, 500), (20, None), (20, 9 * HOUR), (20, 20 * MINUTE)],
    ids=["sparse and live", "in a file", "uploaded next day", "in batches"],
)
def test_local_times_stay_right_when_the_clocks_change(zone, change, gap_s, record_delay_ms):
    rng, start = np.random.default_rng(1), datetime.fromisoformat(change) - timedelta(hours=3)
    disorder = rng.integers(120, size=6 * 3600 // gap_s).tolist()
    moments = [start + timedelta(seconds=n * gap_s - late) for n, late in enumerate(disorder)]
    truth = [round(1000 * each.timestamp()) for each in moments]
    records = [
        PlainRecord(
            n,
            -1 if record_delay_ms is None else truth[n] + record_delay_ms,
            None,
            json.dumps(
                at(0) | {"ts_ms": each.astimezone(ZoneInfo(zone)).strftime("%F %T")}
            ).encode(),
        )
        for n, each in enumerate(moments)
    ]
    config = Settings(clicks=EventTopic("clicks", "json", timezone=zone)).task_config(0, 1)
    assert (
        EventReader(Input.CLICKS, config, Rejections()).read(records, None).ts_ms.tolist() == truth
    )


@pytest.mark.parametrize(
    "pattern",
    ["yyyy-MM-dd HH:mm", "%Y-%m-%d %H:%m", "%d/%m %H:%M", "%Y-%m-%d %H:%M %p", "%Y%m%d %I:%M"],
)
def test_a_time_format_that_cannot_be_right_is_refused_at_once(decoder, pattern):
    with pytest.raises(ValueError, match="`time_format` must give"):
        decoder(f'time_format = "{pattern}"')


def test_an_abbreviation_tells_the_two_passes_of_an_hour_apart(decode):
    records = [at(f"Sun Oct 25 02:30:00 {name} 2026") for name in ("CEST", "CET")]
    found = [each.ts_ms for each in decode(f'{BERLIN}\nfields.ts_ms = "t"', records)]
    assert found == [1000 * datetime(2026, 10, 25, n, 30, tzinfo=UTC).timestamp() for n in (0, 1)]
