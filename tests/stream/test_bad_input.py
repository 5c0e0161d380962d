import msgpack
import pytest

from smcbandit.bandit.models import model_bytes
from smcbandit.checkpoint import envelope
from smcbandit.checkpoint.format3 import Part
from smcbandit.service.config.settings import Settings
from smcbandit.wire.constraints import Constraint
from smcbandit.wire.limits import Limits
from smcbandit.wire.spec import Spec
from tests.support.events import Driver, impression

SPEC = Spec(features={"age": "numeric", "site": "categorical"})
GOOD = [impression(number, context={"age": number, "site": "home"}) for number in range(20)]


def nested(depth):
    return msgpack.packb(impression("x", context={"k": None}))[:-1] + b"\x91" * depth + b"\xc0"


def models(driver):
    return envelope.encode(Part(campaigns=driver.stored.campaigns))


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"", "undecodable"),
        (b"\xc1garbage", "undecodable"),
        (msgpack.packb(impression("x"))[:-3], "undecodable"),
        (msgpack.packb(impression("xx")).replace(b"xx", b"\xff\xfe"), "undecodable"),
        (nested(200_000), "undecodable"),
        (None, "invalid"),
        (42, "invalid"),
        ({"campaign_id": "c"}, "invalid"),
        (impression("x", ts_ms="today"), "invalid"),
        (impression("x", ts_ms=float("nan")), "bad_timestamp"),
        (impression("x", ts_ms=-1), "bad_timestamp"),
        (impression("x", arm="a" * 257), "id_too_long"),
        (impression("x", padding="x" * 2_000_000), "record_too_large"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_record_is_counted_and_changes_no_model(value, reason):
    settings = Settings(default_spec=SPEC)
    clean = Driver(settings).impressions(*GOOD).finish()
    driver = Driver(settings).impressions(*GOOD[:10], value, *GOOD[10:]).finish()
    assert driver.rejected == {reason: 1}
    assert models(driver) == models(clean)
    (sample,) = driver.samples
    assert sample.offset == 10


@pytest.mark.parametrize(
    "junk",
    [nested(400), impression("x", context={"k": msgpack.ExtType(5, b"?")})],
    ids=["deep", "ext"],
)
def test_junk_in_an_unused_context_field_does_no_harm_even_while_in_quarantine(junk):
    driver = Driver(Settings(default_spec=SPEC)).impressions(junk)
    assert driver.restarted().finish().totals() == {"a": (1, 0)}


@pytest.mark.parametrize(
    ("limits", "spec", "make", "reason"),
    [
        ({"campaigns": 4}, SPEC, lambda n: impression(n, campaign=n), "too_many_campaigns"),
        ({"arms_per_campaign": 4}, SPEC, lambda n: impression(n, arm=n), "too_many_arms"),
        (
            {"model_bytes": int(4.5 * model_bytes(Spec(), 1, 1))},
            Spec(),
            lambda n: impression(n, campaign=n),
            "models_too_large",
        ),
    ],
)
def test_a_flood_of_new_names_stops_at_its_limit(limits, spec, make, reason):
    driver = Driver(Settings(limits=Limits(**limits), default_spec=spec))
    assert driver.impressions(*map(make, range(1000))).finish().rejected == {reason: 996}
    assert len(driver.samples) == 5


def test_constraints_that_cannot_hold_stop_the_start_and_not_the_first_event():
    spec = Spec(model="static", particles=50, constraints=[Constraint(min=1), Constraint(max=0)])
    with pytest.raises(ValueError, match="cannot all hold"):
        Driver(Settings(default_spec=spec))


def test_a_campaign_is_counted_only_on_its_home_partition():
    # Java's producer puts these keys on partitions 0 and 2 of 3.
    events = [impression(1, campaign="21"), impression(1, campaign="a-little-bit-longer-string")]
    driver = Driver(num_partitions=3).impressions(*events).finish()
    assert list(driver.stats.campaigns) == ["21"]
    assert driver.rejected == {"wrong_partition": 1}
