import re

import pytest

from smcbandit.service.config.loading import defaults, load_settings
from tests.support.environment import ROOT
from tests.support.events import HOUR, MINUTE, T0


@pytest.fixture
def load(tmp_path):
    def load(toml="", environment=None, flags=None, encoding="utf-8"):
        (tmp_path / "settings.toml").write_text(toml, encoding=encoding)
        return load_settings(tmp_path / "settings.toml", environment or {}, flags or {})

    return load


def test_flags_beat_variables_which_beat_the_file(load):
    settings = load(
        'group = "file"\nseed = 1\n[join]\nwindow = "1h30m"\nlateness = "1m"',
        {"SMCBANDIT_GROUP": "variable", "SMCBANDIT_JOIN_LATENESS": "2m", "SMCBANDIT_SEED": "2"},
        {"group": "123", "limits.id_length": "64"},
    )
    assert (settings.group, settings.seed, settings.limits.id_length) == ("123", 2, 64)
    assert (settings.join.window, settings.join.lateness) == (90 * MINUTE, 2 * MINUTE)


def test_topics_inherit_the_format_and_specs_the_default_spec(load):
    settings = load(
        """
        format = "json"
        clicks = { format = "msgpack" }
        default_spec = { floor = 0.02, features = { device = "categorical" } }
        specs."sale.eu" = { arms = ["a", 2], floor = 0.1 }
        """
    )
    assert (settings.clicks.topic, settings.clicks.format) == ("clicks", "msgpack")
    assert settings.decisions.format == "json"
    spec = settings.specs["sale.eu"]
    assert (spec.arms, spec.floor, spec.features) == (["a", 2], 0.1, {"device": "categorical"})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"toml": 'boostrap = "a:1"'}, "'boostrap'; did you mean 'bootstrap'"),
        ({"toml": '[join]\nwindw = "1h"'}, "did you mean 'join.window'"),
        ({"toml": 'window = "1h"'}, "did you mean 'join.window'"),
        ({"toml": "[specs.sale]\nflor = 0.1"}, "did you mean 'specs.sale.floor'"),
        ({"toml": "[specs.sale]\nfloor = 2"}, "sale.*floor"),
        ({"environment": {"SMCBANDIT_JOIN_WINDO": "1h"}}, "did you mean 'SMCBANDIT_JOIN_WINDOW'"),
        ({"flags": {"join.latenes": "1h"}}, "did you mean 'join.lateness'"),
        ({"toml": "[join]\nwindow = 30"}, "with its unit.*join.window"),
        ({"flags": {"limits.campaigns": "many"}}, "limits.campaigns"),
        ({"flags": {"format": "avro"}}, "'json' or 'msgpack'"),
        ({"flags": {"bootstrap": "kafka://a:9092"}}, "`bootstrap` must be host:port"),
        ({"flags": {"start_from": "2026-01-01T09:00"}}, "with its zone"),
        ({"flags": {"clicks.topic": "impressions"}}, "named for two purposes"),
        ({"toml": 'impressions = "shown"'}, "`impressions` must be a table"),
        ({"toml": "group = "}, "is not valid TOML"),
        ({"toml": "seed = 1", "encoding": "utf-16"}, "save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_fix(load, given, message):
    with pytest.raises(ValueError, match=message):
        load(**given)


def test_a_byte_order_mark_and_other_programs_variables_are_harmless(load):
    kubernetes = {"SMCBANDIT_SERVICE_HOST": "x", "SMCBANDIT_PORT_9464_TCP": "x", "HOME": "x"}
    assert load("seed = 3", kubernetes, encoding="utf-8-sig").seed == 3


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ('"window"', T0 - 30 * MINUTE),
        ('"beginning"', 0),
        ('"6h"', T0 - 6 * HOUR),
        ('"2026-01-01T02:00+01:00"', T0 + HOUR),
        ("2026-01-01T01:00:00Z", T0 + HOUR),
    ],
)
def test_start_from(load, value, expected):
    assert load(f"start_from = {value}").start_time(now_ms=T0) == expected


def test_the_docs_give_every_setting_with_its_default(load):
    pages = "settings.md", "security.md", "managed-kafka.md", "schema-registry.md"
    pages += "http.md", "browsers.md"
    text, *more = ((ROOT / "docs" / page).read_text() for page in pages)
    documented = dict(
        re.findall(r"^\| `([a-z_.]+)` \| `([^`]+)` \|", "".join([text, *more]), re.MULTILINE)
    )
    of_each_topic = (
        ".format",
        ".time_unit",
        ".time_format",
        ".epoch",
        ".timezone",
        ".decoder",
        ".batch",
    )
    expected = {
        key: str(value) or "none"
        for key, value in defaults().items()
        if not key.endswith(of_each_topic)
    }
    assert documented.items() >= expected.items()
    (example,) = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert load(example).specs
