"""Specs in layers: a campaign's own, over its id prefix's, over the default."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from smcbandit.wire.spec import MODEL_KEYS, Spec

Layer = dict[str, Any]  # only the keys that someone stated, which a Spec cannot tell from defaults


def is_prefix(key: str) -> bool:
    return key.endswith("*")


def longest_prefix(campaign_id: str, keys: Collection[str]) -> str | None:
    """The most specific of `keys` that ends in `*` and matches."""
    if not keys:
        return None
    candidates = (campaign_id[:end] + "*" for end in range(len(campaign_id), -1, -1))
    return next((key for key in candidates if key in keys), None)


def layer_of(spec: Spec) -> Layer:
    layer: Layer = msgspec.to_builtins(spec)
    return layer


def overlay(base: Mapping[str, Any], own: Mapping[str, Any]) -> Layer:
    """Each key replaces the base's. A key that the model does not take is not inherited."""
    model = own.get("model", base.get("model", Spec().model))
    merged = {key: value for key, value in base.items() if model in MODEL_KEYS.get(key, [model])}
    merged |= own
    if isinstance(base.get("controls"), dict) and isinstance(own.get("controls"), dict):
        merged["controls"] = base["controls"] | own["controls"]
    return merged
