"""Workers that come and go, and logs that are not plain."""

import time

import pytest
from kafka import KafkaProducer, TopicPartition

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
