import json

import pytest

from tests.support.registry_stub import PASSWORD, USER, avro, avro_record, framed, registry_stub
from tests.support.scraping import Scrape, get

pytestmark = pytest.mark.kafka

SHOWN = avro_record("Shown", impression_id="long", campaign_id="string", arm_id="string")
WIDER = avro_record(
    "Shown", note="string", impression_id="long", campaign_id="string", arm_id="string"
)


@pytest.mark.parametrize("routing", ["off", "embedded"])
def test_new_schemas_need_no_restart_and_events_wait_out_the_registry(deployment, routing):
    registry = deployment.enter_context(registry_stub())
    deployment.create_topics(partitions=2)
    access = {"URL": registry.url, "USERNAME": USER, "PASSWORD": PASSWORD}
    deployment.environment |= {f"SMCBANDIT_SCHEMA_REGISTRY_{k}": own for k, own in access.items()}
    for kind in ("impressions", "clicks"):
        deployment.environment[f"SMCBANDIT_{kind.upper()}_FORMAT"] = "schema_registry"
        deployment.topics[f"routed {kind}"] = f"{deployment.group}-routed-{kind}"
    deployment.environment["SMCBANDIT_ROUTING"] = routing
    for schema_id, kind, schema in [(1, "AVRO", SHOWN), (2, "JSON", {}), (3, "AVRO", WIDER)]:
        registry.add(schema_id, kind, schema)

    def send(kind, values):
        for value in values:
            sent = deployment.producer.send(deployment.topics[kind], value, b"c")
        sent.get(30)

    def shown(schema_id, schema, numbers):
        rest = {"campaign_id": "c", "arm_id": "a", "note": ""}
        return [avro(schema_id, schema, rest | {"impression_id": n}) for n in numbers]

    def clicked(numbers):
        return [
            framed(2, json.dumps({"impression_id": n, "campaign_id": "c"}).encode())
            for n in numbers
        ]

    def waits_for(schema_id):
        status, why = get(worker.port, "/readyz")
        return status == 503 and f"cannot get schema {schema_id} from {registry.url}" in why

    send("impressions", shown(1, SHOWN, range(50)))
    send("clicks", clicked(range(5)))
    registry.trouble = 503
    deployment.create_topics(partitions=2)
    worker = deployment.start_worker(wait=False)
    deployment.wait_until(lambda: "metrics at" in worker.log and (waits_for(1) or waits_for(2)))
    registry.trouble = None
    deployment.wait_for_totals({"c": {"a": (50, 5)}})

    registry.trouble = 500
    later = shown(1, SHOWN, range(50, 60)) + shown(3, WIDER, range(60, 70))
    send("impressions", [*later, framed(2**31, b"junk"), *shown(1, SHOWN, range(70, 80))])
    send("clicks", clicked([55, 65, 75]))
    deployment.wait_until(lambda: waits_for(3))
    deployment.wait_for_totals({"c": {"a": (60, 6)}})
    lag = "lag_records" if routing == "off" else "router_lag_records"
    assert max(Scrape(worker.port).values(lag)) == 21
    registry.trouble = None
    deployment.wait_for_totals({"c": {"a": (80, 8)}})
    deployment.wait_until(worker.is_ready)

    scrape = Scrape(worker.port)
    assert (
        sum(scrape.values("rejected_events_total") + scrape.values("router_rejected_events_total"))
        == 1
    )
    assert ("waits: cannot get schema" in worker.log, PASSWORD in worker.log) == (True, False)
    assert "8 of 8 clicks joined" in deployment.command("dry-run").stdout
