"""Compares a live task with a restored one, attribute by attribute, with none of their own code.

So it notices state that a checkpoint leaves out, and a change that raised no revision.
"""

import numpy as np
from msgspec import Struct

# What a restart is meant to lose: caches, indexes, wiring, and what is found out anew.
NOT_STORED = {
    "PartitionTask": "config footprint readers lifecycle publisher writer counted_when_saved "
    "has_new_spec",
    "Funnel": "config registry footprint counted untracked_clicks probed swept_ms closed_ms",
    "Cursor": "reader last_stamp_ms is_caught_up is_absent has_read seen end_at_claim",
    "MisplacementRate": "faded_ms",
    "Rejections": "samples",
    "EventTime": "inputs pacing cursors wall_ms history settled_ms standstill",
    "_InputTime": "quiet_since_ms waiting_since_ms time_at_last_look_ms",
    "InputClock": "longest_gap",
    "WindowJoin": "config footprint copies num_pending",
    "WaitingOutcomes": "index indexed",
    "WaitingBlock": "oldest_ms",
    "IdScope": "campaign_seeds",
    "OutcomePipeline": "exposure cells recent_rate",
    "ClickExposure": "instalments_take_ms cells",
    "ConversionExposure": "weigh",
    "UpdateScheduler": "registry campaigns cells",
    "CampaignRegistry": "config footprint capacity missing_context shared_id",
    "Cells": "numbers",
    "Campaign": "revision needs_audit is_probing failure summary summary_basis stats phase_span "
    "ages_at_ms",
    "BanditState": "revision",
    "Encoder": "version",
}
_PLAIN = int, float, str, Struct, type(None)


def differences(live, restored, path="task"):
    if isinstance(live, _PLAIN):
        yield from [path] * (live != restored)
        return
    if type(live).__name__ == "IdTable":
        live, restored = _ids(live), _ids(restored)
    if (parts := _parts(live)) is None:
        yield from [path] * (not _are_equal(live, restored))
    elif parts.keys() != (others := _parts(restored) or {}).keys():
        yield path
    else:
        for key, own in parts.items():
            yield from differences(own, others[key], f"{path}/{key}")


def _parts(value):
    """None for a value that can be compared whole."""
    if isinstance(value, dict | list | tuple):
        parts = value if isinstance(value, dict) else dict(enumerate(value))
        is_plain = all(isinstance(own, _PLAIN) for own in parts.values())
        return None if is_plain else parts
    if hasattr(value, "__dict__") and not isinstance(value, int | str):
        lost = NOT_STORED.get(type(value).__name__, "").split()
        names = {*vars(value), *getattr(value, "__dataclass_fields__", ())}
        return {name: getattr(value, name) for name in names if name.lstrip("_") not in lost}
    return None


def _are_equal(live, restored):
    if isinstance(live, np.ndarray):
        content = np.ndarray.tolist if live.dtype == object else np.ndarray.tobytes
        is_alike = (live.dtype, live.shape) == (restored.dtype, restored.shape)
        return is_alike and content(live) == content(restored)
    if isinstance(live, np.random.Generator):
        return live.bit_generator.state == restored.bit_generator.state
    return live == restored


def _ids(table):
    keys, times, values = (column.tolist() for column in table.live_rows())
    return set(zip(keys, times, values, strict=True))
