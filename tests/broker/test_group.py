"""Workers that come and go, and logs that are not plain."""

import time

import confluent_kafka
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource

from smcbandit.transport.expansion import POLL_BYTES, bounded_poll
from smcbandit.wire.records import MAX_RECORD_BYTES, TOO_LARGE
from tests.support.events import click, impression
from tests.support.scraping import Scrape

pytestmark = pytest.mark.kafka

CAMPAIGNS = [f"campaign-{number}" for number in range(12)]
QUICK = "--set", "session_timeout=6s", "--set", "checkpoint_interval=2s"


def send_round(deployment, number):
    """50 impressions a campaign, and clicks on 5 of the round before. Returns the totals."""
    ids = range(50 * number, 50 * number + 50)
    deployment.send(
        [impression(n, n, campaign=name) for name in CAMPAIGNS for n in ids],
        [click(n - 50, n, name) for name in CAMPAIGNS for n in ids[::10] if number],
    )
    return {name: {"a": (50 * number + 50, 5 * number)} for name in CAMPAIGNS}


def partitions_of(worker):
    return len(Scrape(worker.port).values("pending_impressions"))


def test_totals_stay_exact_as_workers_join_die_and_leave(deployment):
    deployment.create_topics(partitions=4)
    first = deployment.start_worker(*QUICK)
    deployment.wait_for_totals(send_round(deployment, 0))

    send_round(deployment, 1)
    second = deployment.start_worker(*QUICK)
    deployment.wait_until(lambda: partitions_of(first) == partitions_of(second) == 2)
    send_round(deployment, 2)
    first.kill()
    deployment.wait_until(lambda: partitions_of(second) == 4)
    deployment.wait_for_totals(send_round(deployment, 3))

    third = deployment.start_worker(*QUICK)
    second.stop()
    deployment.wait_for_totals(send_round(deployment, 4))
    assert sum(Scrape(third.port).values("rejected_events_total")) == 0
    third.stop()
    committed = deployment.admin.list_group_offsets(deployment.group)[deployment.group]
    assert sum(each.offset for each in committed.values()) == 12 * (250 + 20)


def test_bad_records_aborted_transactions_and_every_codec(deployment):
    deployment.create_topics(partitions=1)
    worker, topic = deployment.start_worker(), deployment.topics["impressions"]
    for value in (b"\xc1", None, deployment.encode({"arm_id": "a"})):
        deployment.producer.send(topic, value, b"c").get(30)
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        producer = deployment.client(KafkaProducer, compression_type=codec)
        producer.send(topic, deployment.encode(impression(codec, pad="x" * 999)), b"c").get(30)
    producer = deployment.client(KafkaProducer, transactional_id=deployment.group)
    producer.init_transactions()
    for arm, end in (("aborted", producer.abort_transaction), ("a", producer.commit_transaction)):
        producer.begin_transaction()
        producer.send(topic, deployment.encode(impression(arm, arm=arm)), b"c").get(30)
        end()

    deployment.wait_for_totals({"c": {"a": (5, 0)}})
    deployment.wait_until(lambda: Scrape(worker.port).values("lag_records") == [0, 0])
    assert Scrape(worker.port).values("rejected_events_total", reason="invalid") == [2]
    sample = deployment.decode(deployment.wait_until(lambda: deployment.read("rejected"))[0].value)
    expected = {"reason": "undecodable", "topic": topic, "offset": 0, "sample": b"\xc1"}
    assert sample.items() >= expected.items()


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_poll_decompresses_only_so_much_and_loses_no_record(deployment, codec):
    topic = deployment.topics["impressions"]
    request = {
        "num_partitions": 2,
        "replication_factor": 1,
        "configs": {"max.message.bytes": "20000000"},
    }
    deployment.admin.create_topics({topic: request}, wait_for_metadata=True)
    large = {"batch.size": 10**9, "message.max.bytes": 10**9, "linger.ms": 60_000}
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": deployment.bootstrap, "compression.type": codec} | large
    )
    producer.list_topics(topic, 30)
    sizes = [10, *[900_000] * 30, MAX_RECORD_BYTES, 10], [900_000] * 30
    for partition, own in enumerate(sizes):
        for size in own:
            producer.produce(topic, b" " * size, partition=partition)
            if partition:
                producer.flush(60)  # many batches, where the first partition has one
        producer.flush(60)

    consumer, found = deployment.client(KafkaConsumer), ([], [])
    consumer.assign([TopicPartition(topic, 0), TopicPartition(topic, 1)])
    consumer.seek(TopicPartition(topic, 0), 1)
    consumer.seek(TopicPartition(topic, 1), 0)

    def has_read_all():
        polled = [r for own in bounded_poll(consumer, 100, 500).values() for r in own]
        assert sum(len(record.value or b"") for record in polled) < POLL_BYTES + 1_000_000
        for record in polled:
            found[record.partition].append((record.offset, len(record.value or record.key)))
        return sum(map(len, found)) >= 62

    deployment.wait_until(has_read_all)
    sizes[0][-2] = len(TOO_LARGE)
    assert found == (list(enumerate(sizes[0]))[1:], list(enumerate(sizes[1])))


def test_a_decision_that_the_topic_refuses_stops_no_other(deployment):
    deployment.create_topics(partitions=1)
    small = ConfigResource("topic", deployment.topics["decisions"], {"max.message.bytes": "100000"})
    deployment.admin.alter_configs([small])
    worker = deployment.start_worker()
    for name, arms in (("trimmed", 100), ("too-large", 300)):
        deployment.send(impression(n, arm=f"{n:0256}", campaign=name) for n in range(arms))
    deployment.send([impression(1)])
    deployment.wait_until(lambda: deployment.latest().keys() == {"trimmed", "c"})
    deployment.wait_until(lambda: Scrape(worker.port).values("unpublished_campaigns") == [1])
    assert "the decision of campaign 'too-large' is not published" in worker.log
    assert worker.is_ready()

    refused = deployment.command("checkpoint", "export", "models")
    assert (refused.returncode, "still has workers running" in refused.stderr) == (1, True)
    assert not (deployment.folder / "models").exists()
    worker.stop()
    assert "Wrote 3 campaigns" in deployment.command("checkpoint", "export", "models").stdout


def test_a_first_run_skips_old_records_and_a_later_one_reports_a_gap(deployment):
    deployment.create_topics(partitions=1)

    def send(numbers, **options):
        events = [{"impression_id": n, "campaign_id": "c", "arm_id": "a"} for n in numbers]
        deployment.send(events, **options)

    send(range(7), timestamp_ms=int(1000 * time.time()) - 3_600_000)
    send(range(7, 10))
    first = deployment.start_worker()
    deployment.wait_for_totals({"c": {"a": (3, 0)}})
    first.stop()
    assert "skips 7 impression and 0 click records" in first.log

    send(range(10, 30))
    deployment.admin.delete_records({TopicPartition(deployment.topics["impressions"], 0): 25})
    second = deployment.start_worker()
    deployment.wait_for_totals({"c": {"a": (8, 0)}})
    assert "a gap of 15" in second.log
