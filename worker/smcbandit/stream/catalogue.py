"""Which spec each campaign should have, from the settings and the campaigns topic."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import NamedTuple

from smcbandit.bandit.bandit import Bandit
from smcbandit.bandit.models import model_bytes
from smcbandit.serving.features import Encoder
from smcbandit.wire.codec import Format, decode_table
from smcbandit.wire.layers import Layer, is_prefix, layer_of, longest_prefix, overlay
from smcbandit.wire.limits import Limits
from smcbandit.wire.records import Record
from smcbandit.wire.spec import Spec, parse_spec


class Entry(NamedTuple):
    spec: Spec
    error: str | None = None  # in a newer spec than this
    is_whole: bool = True  # False when the last good spec has gone from the topic


class Catalogue:
    def __init__(self, default: Spec, specs: Mapping[str, Spec], limits: Limits) -> None:
        """`specs` are the settings', by campaign id or prefix. Raises ValueError for a bad one."""
        self.version = 0  # rises with each change
        self.layers: dict[str, Layer] = {}  # the topic's newest, by campaign id or prefix
        self.deleted_ms: dict[str, int] = {}
        self._default, self._specs, self._limits = default, specs, limits
        self._good: dict[str, Layer] = {}
        self._unreadable: dict[str, str] = {}
        self._entries: dict[tuple[str | None, ...], Entry] = {}
        for spec in (default, *specs.values()):
            self._check(spec)

    def read(self, records: Iterable[Record], wire_format: Format) -> dict[str, str]:
        """Takes up the topic's records. Returns what is wrong with any, by key."""
        errors: dict[str, str] = {}
        for record in records:
            key = (record.key or b"").decode(errors="replace")
            self.version += 1
            self._entries.clear()
            self._unreadable.pop(key, None)
            self.layers.pop(key, None)
            errors.pop(key, None)
            if record.value is None:
                self._good.pop(key, None)
                self.deleted_ms[key] = record.timestamp
            elif error := self._take(key, record.value, wire_format):
                errors[key] = error
        return errors

    def declared(self) -> list[str]:
        return [key for key in {**self._specs, **self.layers} if self.is_declared(key)]

    def is_declared(self, campaign_id: str) -> bool:
        """Whether someone asked for this campaign, so that it stays even with no traffic."""
        layer = self.layers.get(campaign_id, {})
        controls = layer.get("controls")
        is_held = isinstance(controls, dict) and controls.get("status", "active") != "active"
        is_stated = bool(layer.keys() - {"controls"}) or campaign_id in self._unreadable
        is_id = 0 < len(campaign_id) <= self._limits.id_length and not is_prefix(campaign_id)
        return is_id and (campaign_id in self._specs or is_stated or is_held)

    def entry(self, campaign_id: str) -> Entry:
        keys = self._keys(campaign_id, self.layers)
        if keys not in self._entries:
            self._entries[keys] = self._resolve(*keys)
        return self._entries[keys]

    def good_layer(self, key: str) -> Layer:
        return self._good.get(key, {})

    def spec_with(self, key: str, layer: Layer, campaign_id: str) -> Spec:
        """The spec that a campaign would have, were `layer` the topic's record for `key`.

        Raises ValueError if it would be a bad one.
        """
        if not 0 < len(key) <= self._limits.id_length:
            raise ValueError(f"a campaign id has 1 to {self._limits.id_length} characters")
        layers = ChainMap({key: layer}, self._good)
        base, *keys = self._keys(campaign_id, layers)
        return self._merge(base, [layers[each] for each in keys if each is not None])

    def _take(self, key: str, value: bytes, wire_format: Format) -> str | None:
        try:
            layer = self.layers[key] = decode_table(value, wire_format)
        except ValueError as error:
            self.layers[key] = {}
            return self._unreadable.setdefault(key, str(error))
        try:
            self.spec_with(key, layer, key)
        except ValueError as error:
            return str(error)
        self._good[key] = layer
        return None

    def _keys(
        self, key: str, layers: Mapping[str, Layer]
    ) -> tuple[str | None, str | None, str | None]:
        """Of its layers: the settings', a prefix's on the topic, and its own on the topic."""
        base = key if key in self._specs else longest_prefix(key, self._specs)
        prefix = None if is_prefix(key) else longest_prefix(key, layers)
        return base, prefix, key if key in layers else None

    def _resolve(self, base: str | None, *on_topic: str | None) -> Entry:
        keys = [key for key in on_topic if key is not None]
        try:
            for key in self._unreadable.keys() & keys:
                raise ValueError(self._unreadable[key])
            return Entry(self._merge(base, [self.layers[key] for key in keys]))
        except ValueError as newest:
            error = str(newest)
        good = [self._good[key] for key in keys if key in self._good]
        try:
            return Entry(self._merge(base, good), error, is_whole=len(good) == len(keys))
        except ValueError:  # each was good over what lay under it then
            return Entry(self._merge(base, []), error, is_whole=False)

    def _merge(self, base: str | None, layers: list[Layer]) -> Spec:
        spec = self._default if base is None else self._specs[base]
        return self._check(parse_spec(reduce(overlay, layers, layer_of(spec)))) if layers else spec

    def _check(self, spec: Spec) -> Spec:
        limits = self._limits
        if len(spec.arms) > limits.arms_per_campaign:
            raise ValueError(f"a spec has {len(spec.arms)} arms; see limits.arms_per_campaign")
        if any(len(arm) > limits.id_length for arm in spec.arm_ids):
            raise ValueError("a spec has an arm with too long an id; see limits.id_length")
        if len(spec.features) > limits.features:
            raise ValueError(f"a spec has {len(spec.features)} features; see limits.features")
        columns = Encoder.of(spec.features).num_columns
        if model_bytes(spec, max(len(spec.arms), 1), columns) > limits.model_bytes:
            raise ValueError("a spec makes too large a model; see limits.model_bytes")
        if spec.constraints:  # one that cannot hold must fail now, and not at some later event
            trial = Bandit.from_spec(spec, seed=0)
            if not trial.arms:
                trial.add_arm("any")
        return spec
