"""Specs in layers: a campaign's own, over its id prefix's, over the default."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from smcbandit.wire.spec import MODEL_KEYS, Spec

Layer = dict[str, Any]  # only the keys that someone stated, which a Spec cannot tell from defaults


def is_prefix(key: str) -> bool:
    return key.endswith("*")


def covers(key: str, campaign_id: str) -> bool:
    return campaign_id.startswith(key[:-1]) if is_prefix(key) else campaign_id == key


def prefixes_of(key: str, keys: Collection[str]) -> list[str]:
    """Those of `keys` that end in `*` and cover `key`, shortest first. Never `key` itself."""
    candidates = (key[:end] + "*" for end in range(len(key) + (not is_prefix(key))))
    return [each for each in candidates if each in keys and each != key] if keys else []


def layer_of(spec: Spec) -> Layer:
    layer: Layer = msgspec.to_builtins(spec)
    return layer


def overlay(base: Mapping[str, Any], own: Mapping[str, Any]) -> Layer:
    """Each key replaces the base's. A key that the model does not take is not inherited."""
    model = own.get("model", base.get("model", Spec().model))
    merged = {key: value for key, value in base.items() if model in MODEL_KEYS.get(key, [model])}
    return merged | dict(own)
