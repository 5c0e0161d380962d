"""Decisions made by hand, and a client that is fed them with no broker."""

import msgspec
import numpy as np

from smcbandit.client import Client
from smcbandit.client.background import Background
from smcbandit.serving.draws import pack
from smcbandit.wire.decisions import Arm, Decision
from smcbandit.wire.records import PlainRecord

FAR_FUTURE = 10**14


def decision(allocation, arms=None, scores=None, levels=(), **fields):
    """`arms` changes or adds arms' fields. `scores` are (draws, arms of `allocation`, columns)."""
    usual = {"state": "active", "floor": 0.0, "cap": 1.0, "ctr": 0.01}
    arms = {name: {} for name in allocation} | (arms or {})
    plain = {"version": 1, "campaign_id": "c", "decision_id": "1-1", "epoch": 1, "sequence": 1}
    plain |= {"ts_ms": 0, "data_through_ms": 0, "expires_ms": FAR_FUTURE, "status": "active"}
    plain |= {"holdout_share": 0.0, "segments": []}
    if scores is not None:
        plain["draws"], plain["effects"] = pack(list(allocation), np.array(scores, float), levels)
    return Decision(
        **plain | fields,
        allocation=allocation,
        arms={name: Arm(**usual | own) for name, own in arms.items()},
    )


def ranked(*scores):
    """Draws that all agree."""
    return [[[score] for score in scores]]


def offline_client(monkeypatch, *decisions, **options):
    monkeypatch.setattr(Background, "start", lambda self: self.random.seed(1))
    client = Client(**options)
    feed(client, *decisions)
    return client


def feed(client, *messages, key=b"c"):
    """Each is a decision, its bytes, or None for a tombstone."""
    values = [m if m is None or type(m) is bytes else msgspec.msgpack.encode(m) for m in messages]
    client._choosers.take([PlainRecord(0, 0, key, value) for value in values])
