"""Which spec each campaign should have, from the settings and the campaigns topic."""

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from itertools import takewhile
from operator import or_
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from smcbandit.bandit.models import model_bytes
from smcbandit.bandit.state import BanditState
from smcbandit.serving.features import Encoder
from smcbandit.wire import strict
from smcbandit.wire.codec import Format, decode_table, encode
from smcbandit.wire.inputs import Input
from smcbandit.wire.layers import Layer, is_prefix, layer_of, overlay, prefixes_of
from smcbandit.wire.limits import Limits
from smcbandit.wire.records import Record
from smcbandit.wire.spec import Controls, Spec, parse_spec

_Stated = tuple[str | None, tuple[str, ...]]  # of a spec in the settings, and of those in the topic

_NOTHING_STATED: tuple[Layer, Layer, None] = {}, {}, None


class ResolvedSpec(NamedTuple):
    spec: Spec  # its controls are the newest, whatever became of the rest
    error: str | None = None  # in a newer spec than this
    is_whole: bool = True  # False when the last good spec has gone from the topic


class Catalogue:
    def __init__(
        self,
        default: Spec,
        specs: Mapping[str, Spec],
        limits: Limits,
        inputs: Collection[Input] = tuple(Input),
    ) -> None:
        """`specs` are the settings', by campaign id or prefix. Raises ValueError for a bad one."""
        self.version = 0  # rises with each change
        self.layers: dict[str, Layer] = {}  # the topic's newest, by campaign id or prefix
        self.controls: dict[str, Controls] = {}  # kept apart, so that a pause always works
        self.deleted_ms: dict[str, int] = {}
        self._default, self._specs, self._limits = default, specs, limits
        self._inputs = inputs
        self._good: dict[str, Layer] = {}
        self._unreadable: dict[str, str] = {}
        self._changes: dict[str, int] = {}  # each key's last version, oldest first
        self._merged: dict[
            _Stated, ResolvedSpec
        ] = {}  # without the controls, so that a pause parses nothing
        self._merged_from: dict[str, set[_Stated]] = defaultdict(set)
        for spec in (default, *specs.values()):
            self._check(spec)

    def read(self, records: Iterable[Record], wire_format: Format) -> dict[str, str]:
        """Takes up the topic's records. Returns what is wrong with any, by key."""
        errors: dict[str, str] = {}
        for record in records:
            key = (record.key or b"").decode(errors="replace")
            errors.pop(key, None)
            if error := self._take(key, record, wire_format):
                errors[key] = error
        return errors

    def put(self, key: str, table: Layer) -> None:
        """Takes a record's value. Raises ValueError if it is bad, and keeps the last good one."""
        with self._changing(key):
            self.layers[key] = layer = {k: own for k, own in table.items() if k != "controls"}
            try:
                _check_storable(table)
                controls = strict.convert(table.get("controls", {}), Controls, "controls.")
            except ValueError as error:
                self._unreadable[key] = str(error)
                raise
            if "controls" in table:
                self.controls[key] = controls
            self.spec_with(key, layer, key)
            self._good[key], self.controls[key] = layer, controls

    def changed_since(self, version: int) -> list[str]:
        """The ids and prefixes."""
        return list(takewhile(lambda key: self._changes[key] > version, reversed(self._changes)))

    def is_readable(self, key: str) -> bool:
        return key not in self._unreadable

    def declared(self) -> list[str]:
        return [key for key in {**self._specs, **self.layers} if self.is_declared(key)]

    def is_declared(self, campaign_id: str) -> bool:
        """Whether someone asked for this campaign, so that it stays even with no traffic."""
        is_held = self.controls.get(campaign_id, Controls()).status != "active"
        is_stated = bool(self.layers.get(campaign_id)) or campaign_id in self._unreadable
        is_id = 0 < len(campaign_id) <= self._limits.id_length and not is_prefix(campaign_id)
        return is_id and (campaign_id in self._specs or is_stated or is_held)

    def resolve(self, campaign_id: str) -> ResolvedSpec:
        base, keys = self._keys(campaign_id, self.layers)
        stated = base, tuple(key for key in keys if self._content(key) != _NOTHING_STATED)
        if stated not in self._merged:
            self._merged[stated] = self._merge_stated(*stated)
            for key in stated[1]:
                self._merged_from[key].add(stated)
        resolved = self._merged[stated]
        own = (self.controls.get(key, Controls()) for key in keys)
        controls = reduce(or_, own, resolved.spec.controls)
        if controls == resolved.spec.controls:
            return resolved
        return resolved._replace(spec=replace(resolved.spec, controls=controls))

    def good_layer(self, key: str) -> Layer:
        return self._good.get(key, {})

    def spec_with(self, key: str, layer: Layer, campaign_id: str) -> Spec:
        """The spec that a campaign would have, were `layer` the topic's record for `key`.

        Raises ValueError if it would be a bad one.
        """
        if not 0 < len(key) <= self._limits.id_length:
            raise ValueError(f"a campaign id has 1 to {self._limits.id_length} characters")
        layers = ChainMap({key: layer}, self._good)
        base, keys = self._keys(campaign_id, layers)
        return self._merge(base, [layers[each] for each in keys])

    def _content(self, key: str) -> tuple[Layer | None, Layer | None, str | None]:
        return self.layers.get(key), self._good.get(key), self._unreadable.get(key)

    @contextmanager
    def _changing(self, key: str) -> Iterator[None]:
        before = self._content(key)
        self.version += 1
        self._changes.pop(key, None)
        self._changes[key] = self.version
        self._unreadable.pop(key, None)
        try:
            yield
        finally:
            # By `repr`, since 1 and true are equal, and are not the same spec.
            if repr(self._content(key)) != repr(before):
                for stated in self._merged_from.pop(key, set()):
                    del self._merged[stated]
                    for other in set(stated[1]) - {key}:
                        self._merged_from[other].remove(stated)

    def _take(self, key: str, record: Record, wire_format: Format) -> str | None:
        if record.value is None:
            with self._changing(key):
                for store in (self.layers, self.controls, self._good):
                    store.pop(key, None)
                self.deleted_ms[key] = record.timestamp
            return None
        try:
            table = decode_table(record.value, wire_format)
        except ValueError as error:
            with self._changing(key):
                self.layers[key], self._unreadable[key] = {}, str(error)
            return str(error)
        try:
            self.put(key, table)
        except ValueError as error:
            return str(error)
        return None

    def _keys(self, key: str, layers: Mapping[str, Layer]) -> _Stated:
        """The most specific of the settings' specs; and all the topic's, least specific first."""
        bases = [None, *prefixes_of(key, self._specs), *[key] * (key in self._specs)]
        return bases[-1], (*prefixes_of(key, layers), *[key] * (key in layers))

    def _merge_stated(self, base: str | None, keys: tuple[str, ...]) -> ResolvedSpec:
        try:
            for key in self._unreadable.keys() & keys:
                raise ValueError(self._unreadable[key])
            return ResolvedSpec(self._merge(base, [self.layers[key] for key in keys]))
        except ValueError as newest:
            error = str(newest)
        good = [self._good[key] for key in keys if key in self._good]
        try:
            return ResolvedSpec(self._merge(base, good), error, is_whole=len(good) == len(keys))
        except ValueError:  # each was good over what lay under it then
            return ResolvedSpec(self._merge(base, []), error, is_whole=False)

    def _merge(self, base: str | None, layers: list[Layer]) -> Spec:
        spec = self._default if base is None else self._specs[base]
        return self._check(parse_spec(reduce(overlay, layers, layer_of(spec)))) if layers else spec

    def _check(self, spec: Spec) -> Spec:
        limits = self._limits
        _check_storable(spec)
        if spec.goal == "conversions" and Input.CONVERSIONS not in self._inputs:
            raise ValueError(
                'a spec has goal = "conversions", but the conversions input is off. It is '
                "turned on by conversions.topic, or in a dry run of files by a third file"
            )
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
            trial = BanditState.from_spec(spec, np.random.default_rng(0))
            if not trial.arms:
                trial.add_arm("any")
        return spec


def _check_storable(spec: object) -> None:
    """JSON and TOML hold more than a checkpoint can."""
    try:
        encode(spec, "msgpack")
    except OverflowError:
        raise ValueError("a spec has an integer of over 64 bits; write it as a string") from None
