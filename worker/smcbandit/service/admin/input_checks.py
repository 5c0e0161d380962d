"""Looks at the newest records of the event topics, so that a wrong setup fails at start."""

import heapq
import logging
from collections import Counter

from smcbandit.service.config.settings import Settings
from smcbandit.stream.ingest.reader import EventReader
from smcbandit.stream.ingest.rejections import Rejections
from smcbandit.transport.connection import Connection
from smcbandit.transport.partitioning import home_partition
from smcbandit.transport.scan import sample
from smcbandit.wire.codec import SchemaUnavailableError
from smcbandit.wire.inputs import Input
from smcbandit.wire.rejections import Reason

ROUTING = "Or leave the topics as they are, and add --route: see docs/existing-topics.md"

_SAMPLED_RECORDS = 200
_NEARLY_ALL = 0.9
_FEWEST_REFUSED = 10  # under the plain contract, fewer may be a stray producer's

log = logging.getLogger(__name__)


def check_input(
    connection: Connection, settings: Settings, source: Input, partitions: int | None
) -> list[str]:
    """Only the newest records, so a mended producer soon passes. With `partitions`, keys too."""
    topic = settings.inputs[source]
    found = sample(connection, topic.topic, _SAMPLED_RECORDS)
    newest = heapq.nlargest(_SAMPLED_RECORDS, found, key=lambda each: each[1].timestamp)
    rejections, config = Rejections(), settings.task_config(0, 1)
    reader, placed, events = EventReader(source, config, rejections), [], 0
    for partition, record in newest:
        try:
            read = reader.read([record], None)
        except SchemaUnavailableError as error:
            log.warning("%s; so topic %r is not checked, and will wait", error, topic.topic)
            return []
        placed += [(read.labels[code].campaign_id, partition) for code in read.codes[:1]]
        events += len(read)

    problems = _unreadable(settings, source, rejections, events, len(newest))
    for setting, remark in reader.tally.remarks().items():
        is_in_none = setting not in reader.tally.matched and not events
        if is_in_none and setting.startswith((f"{source}.where.", f"{source}.batch")):
            problems.append(f"in topic {topic.topic!r}, {remark}")
        elif setting != f"{source}.where":  # a mixed topic may have few of this kind
            log.warning("in the newest records of topic %r, %s", topic.topic, remark)
    return problems + (_misplaced(topic.topic, placed, partitions) if partitions else [])


def mend(reason: Reason, detail: str, source: Input) -> str | None:
    """What to change, where the detail does not already say."""
    section = source.value
    if reason is Reason.INVALID and "missing required field" in detail:
        return f"set {section}.fields.{detail.rsplit('`')[-2]} to the path of your own field"
    if f"{section}." in detail or "limits." in detail:
        return None
    return {
        Reason.UNDECODABLE: f"set {section}.format, or {section}.decoder",
        Reason.INVALID: f"set {section}.fields, or leave such records out by {section}.where",
        Reason.BAD_TIMESTAMP: f"set {section}.time_unit, or {section}.fields.ts_ms",
        Reason.FUTURE_TIMESTAMP: f"check {section}.timezone, and that a file is oldest first",
        Reason.LATE_IMPRESSION: "raise join.lateness",
        Reason.LATE_CLICK: "raise join.lateness",
        Reason.DUPLICATE_IMPRESSION: "none if re-sent; else see impressions.fields.impression_id",
        Reason.DUPLICATE_CLICK: "harmless if re-sent or clicked twice; if not, check clicks.where",
        Reason.ORPHAN_CLICK: "check that clicks.fields gives the impression's own ids",
        Reason.CLICK_OUTSIDE_WINDOW: "raise join.window or join.early_click, or check the zones",
        Reason.BAD_VALUE: f"set {section}.fields.value, or leave refunds out by {section}.where",
        Reason.LATE_CONVERSION: "raise join.conversion_outage",
        Reason.DUPLICATE_CONVERSION: "harmless if re-sent; to count several, give `conversion_id`",
        Reason.ORPHAN_CONVERSION: "harmless if it had no click; else check conversions.fields",
        Reason.CONVERSION_OUTSIDE_WINDOW: "raise join.conversion_window or join.early_click",
    }.get(reason)


def _unreadable(
    settings: Settings, source: Input, rejections: Rejections, events: int, records: int
) -> list[str]:
    topic, refused = settings.inputs[source], sum(rejections.counts.values())
    fewest = 1 if topic.is_mapped else _FEWEST_REFUSED
    of_all = refused >= max(fewest, _NEARLY_ALL * max(refused + events, records))
    # Under `where` most records may be passed over, and junk among those says nothing of the rest.
    wanted = refused - rejections.counts.get(Reason.UNDECODABLE, 0)
    if not (of_all or (topic.where and wanted >= max(3, _NEARLY_ALL * (wanted + events)))):
        return []
    [(reason, _)] = Counter(rejections.counts).most_common(1)
    detail = next(each.detail for each in rejections.take_samples() if each.reason == reason)
    cure = mend(Reason(reason), detail, source)
    return [
        f"{refused} of the newest {refused + events} events in topic {topic.topic!r} are "
        f"rejected, most as {reason}: {detail}" + f"; {cure}" * bool(cure)
    ]


def _misplaced(topic: str, placed: list[tuple[str, int]], count: int) -> list[str]:
    strays = [(name, at) for name, at in placed if home_partition(name, count) != at]
    # A few strays are counted rejections. This is for a producer that is set up wrongly.
    if not strays or len(strays) < min(max(3, len(placed) / 20), len(placed)):
        return []
    name, at = strays[0]
    return [
        f"topic {topic!r} has misplaced keys in {len(strays)} of its newest {len(placed)} records: "
        f"campaign {name!r} is on partition {at} and belongs on {home_partition(name, count)}. Key "
        "each record by its campaign id, and partition by murmur2 as Java does (in librdkafka "
        f"clients, set partitioner=murmur2_random). {ROUTING}"
    ]
