"""An operator's changes to the campaigns topic, each checked before anything is written."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from smcbandit.catalogue import Catalogue
from smcbandit.service.config.loading import read_table
from smcbandit.wire import strict
from smcbandit.wire.decisions import Decision
from smcbandit.wire.layers import Layer, covers, is_prefix
from smcbandit.wire.spec import Controls, Spec
from smcbandit.wire.spec_changes import changes_to_comparison, reason_to_rebuild
from smcbandit.wire.strict import listing


class Change(NamedTuple):
    key: str  # a campaign id or prefix
    layer: Layer | None  # None deletes
    summary: str
    warnings: tuple[str, ...] = ()


def read_campaign_file(file: Path) -> tuple[str, Layer]:
    """Its campaign's id, which is the file's name unless it says otherwise, and its spec."""
    if not (table := read_table(file)):  # as a failed save leaves it, and it would undo every key
        raise ValueError(f"{file} is empty; for a spec with no keys, give just its `campaign_id`")
    if "controls" in table:
        raise ValueError(f"{file}: `controls` is set by pause, freeze and reset, not by a file")
    key = table.pop("campaign_id", file.stem)
    if type(key) not in (str, int):
        raise ValueError(f"{file}: `campaign_id` must be a string")
    if "*" in str(key)[:-1]:
        raise ValueError(f"{file}: a `*` can stand only at the end of a campaign id")
    return str(key), msgspec.to_builtins(table)


class Control:
    def __init__(
        self, catalogue: Catalogue, decisions: Mapping[str, Decision], now_ms: int
    ) -> None:
        self._now_ms = now_ms
        self.catalogue = catalogue
        self.decisions = decisions

    @property
    def keys(self) -> list[str]:
        return sorted({*self.catalogue.layers, *self.catalogue.declared(), *self.decisions})

    def check_known(self, key: str) -> None:
        if key not in self.keys and not (is_prefix(key) and self._reach(key)):
            raise strict.unknown("campaign", key, self.keys)

    def apply(self, key: str, layer: Layer) -> Change:
        """Later calls are checked against this one. A pause, freeze or reset outlasts it."""
        old, notes = self.catalogue.layers.get(key), dict[str, list[str]]()
        for campaign_id in dict.fromkeys([key, *self._reach(key)]):
            try:
                new = self.catalogue.spec_with(key, layer, campaign_id)
                found = [*self._oddities(layer, new)] if campaign_id == key else []
                if decision := self.decisions.get(campaign_id):
                    found += _losses(self.catalogue.resolve(campaign_id).spec, new, decision)
            except ValueError as error:
                raise ValueError(
                    f"for {campaign_id!r}, " * (campaign_id != key) + str(error)
                ) from None
            for note in found:
                notes.setdefault(note, []).append(campaign_id)
        changed = sorted(k for k in {*layer, *(old or {})} if layer.get(k) != (old or {}).get(k))
        summary = f"changes {', '.join(changed)}" if changed else "unchanged"
        if controls := msgspec.to_builtins(self.catalogue.controls.get(key, Controls())):
            layer = layer | {"controls": controls}
        self.catalogue.put(key, layer)
        warnings = tuple(f"{listing(ids)}: {note}" for note, ids in notes.items())
        return Change(key, layer, "new spec" if old is None else summary, warnings)

    def set_status(self, key: str, status: str, summary: str) -> Change:
        change = self._control(key, summary, lambda old: {"status": status})
        statuses = {
            name: self.catalogue.resolve(name).spec.controls.status for name in self._reach(key)
        }
        held = [name for name, own in statuses.items() if own != status]
        note = f"{listing(held)}: still paused or frozen, by another id or prefix"
        return change._replace(warnings=(note,) if held else ())

    def pause_arms(self, key: str, arms: tuple[str, ...]) -> Change:
        self._check_arms(key, arms)
        return self._control(
            key,
            f"paused {listing(list(arms))}",
            lambda old: {"paused_arms": sorted({*old.paused_arms, *arms})},
        )

    def resume_arms(self, key: str, arms: tuple[str, ...]) -> Change:
        self._check_arms(key, arms)
        uncontrolled = replace(self.catalogue.resolve(key).spec, controls=Controls())
        for name, arm in uncontrolled.arm_specs(arms).items():
            if arm.state in ("paused", "retired"):
                raise ValueError(
                    f"arm {name!r} is {arm.state} in the spec: change it, and apply it"
                )
        change = self._control(
            key,
            f"resumed {listing(list(arms))}",
            lambda old: {"paused_arms": sorted(set(old.paused_arms) - set(arms))},
        )
        paused = {
            name: self.catalogue.resolve(name).spec.controls.paused_arms
            for name in self._reach(key)
        }
        held = [name for name, own in paused.items() if set(own) & set(arms)]
        note = f"{listing(held)}: an arm is still paused, by another id or prefix"
        return change._replace(warnings=(note,) if held else ())

    def reset(self, key: str, arms: tuple[str, ...]) -> Change:
        now_ms = self._now_ms
        self._check_arms(key, arms)
        if not arms:
            marks = {"reset_ms": now_ms, "arm_resets_ms": {}}
            return self._control(key, "forgets all that it learned", lambda old: marks)
        return self._control(
            key,
            f"forgets what it learned of {listing(list(arms))}",
            lambda old: {"arm_resets_ms": old.arm_resets_ms | dict.fromkeys(arms, now_ms)},
        )

    def delete(self, key: str) -> Change:
        self.check_known(key)
        if is_prefix(key):
            return Change(key, None, "spec deleted; its campaigns stay")
        return Change(key, None, "deleted; any further impression starts it afresh")

    def _control(
        self, key: str, summary: str, changes: Callable[[Controls], Mapping[str, object]]
    ) -> Change:
        self.check_known(key)
        catalogue = self.catalogue
        if not catalogue.is_readable(key) and not catalogue.resolve(key).is_whole:
            raise ValueError(f"apply a spec for {key!r} first: the one on the topic is unreadable")
        own = catalogue.controls.get(key, Controls())
        layer = (
            catalogue.layers.get(key, {})
            if catalogue.is_readable(key)
            else catalogue.good_layer(key)
        )
        layer = layer | {"controls": msgspec.to_builtins(replace(own, **changes(own)))}
        with suppress(ValueError):  # controls hold even beside a bad spec
            catalogue.put(key, layer)
        return Change(key, layer, summary)

    def _oddities(self, layer: Layer, spec: Spec) -> Iterator[str]:
        if spec.end_ms and spec.end_ms <= self._now_ms:
            yield "`end` is in the past, so it ends at once"
        if spec.public and (found := [k for k, v in spec.features.items() if v == "categorical"]):
            yield f"anyone can add and read levels of {listing(found)}; list them instead"
        for name in layer.get("features", {}).keys() & set(Spec.__struct_fields__):
            yield f"{name!r} is read as a feature; in TOML, put the key above [features]"

    def _check_arms(self, key: str, arms: tuple[str, ...]) -> None:
        self.check_known(key)
        spec = self.catalogue.resolve(key).spec
        known = {*spec.arm_ids, *spec.controls.paused_arms}
        known.update(*(own.arms for name, own in self.decisions.items() if covers(key, name)))
        for arm in arms:
            if arm not in known:
                raise strict.unknown("arm", arm, sorted(known))

    def _reach(self, key: str) -> list[str]:
        """The campaigns that `key` names."""
        return [name for name in self.keys if covers(key, name) and not is_prefix(name)]


def _losses(old: Spec, new: Spec, decision: Decision) -> Iterator[str]:
    """Raises ValueError if `new` does not fit the arms that the campaign has."""
    modelled = [name for name, arm in decision.arms.items() if arm.state != "waiting"]
    try:
        new.check_floors(dict.fromkeys([*modelled, *new.arm_ids]))
    except ValueError as error:
        raise ValueError(f"with the arms discovered, {error}") from None
    seen = {name: arm for name, arm in decision.arms.items() if arm.impressions}
    if seen and (reason := reason_to_rebuild(old, new)):
        yield f"only each arm's overall CTR is kept, because {reason}"
    for name, arm in new.arm_specs(decision.arms).items():
        if arm.state == "retired" and name in seen and seen[name].state != "retired":
            yield f"what was learned of {name!r} is forgotten; pausing it would keep that"
        elif new.prior_of(name) != old.prior_of(name):
            yield f"the new prior of {name!r} counts only once that arm is reset"
        if name in seen and arm.text and (seen[name].text or arm.text) != arm.text:
            yield f"{name!r} has a new `text`, but keeps what was learned unless it is reset"
        if name in old.arm_ids and name not in new.arm_ids and arm.state == "active":
            bare = ", with no text or payload," * any(decision.arms[name].content)
            yield f"{name!r} is no longer listed, but is served{bare} until it is paused or retired"
    for key in changes_to_comparison(old, new) if decision.lift or decision.shadow else ():
        what = "lift" if decision.lift else "gain"
        yield f"the {what} is measured afresh, because `{key}` changes"
