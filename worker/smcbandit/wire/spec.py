"""What an operator says about a campaign."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from smcbandit.wire import strict
from smcbandit.wire.arms import ArmSpec, ClickValue, Share, check_caps, check_content, check_floors
from smcbandit.wire.constraints import Constraint
from smcbandit.wire.decisions import SERVED_STATES, Goal
from smcbandit.wire.events import Id
from smcbandit.wire.moments import Moment, check_timezone, milliseconds
from smcbandit.wire.priors import ArmPrior, Beliefs, Prior, prior_from


class Range(Struct, frozen=True, forbid_unknown_fields=True):
    """A numeric feature whose usual range is known. Values outside it are still used."""

    min: float
    max: float

    def __post_init__(self) -> None:
        if not 0 < self.max - self.min < math.inf:
            raise ValueError("a range needs a finite `min` below a finite `max`")


TIME_FEATURES = ("hour_of_day", "day_of_week")
Feature = (
    list[str | int | bool] | Literal["categorical", "numeric", "hour_of_day", "day_of_week"] | Range
)


class Controls(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What `smcbandit campaign pause`, `freeze` and `reset` have set."""

    status: Literal["active", "paused", "frozen"] = "active"
    paused_arms: list[str] = []
    reset_ms: Annotated[int, Meta(description="Earlier impressions are forgotten.")] = 0
    arm_resets_ms: dict[str, int] = {}

    def __or__(self, other: "Controls") -> "Controls":
        """Both hold at once, so that nothing can undo a prefix's pause from below."""
        statuses = self.status, other.status
        arms = self.arm_resets_ms | other.arm_resets_ms
        return Controls(
            "paused" if "paused" in statuses else "frozen" if "frozen" in statuses else "active",
            sorted({*self.paused_arms, *other.paused_arms}),
            max(self.reset_ms, other.reset_ms),
            {arm: max(self.arm_resets_ms.get(arm, 0), ms) for arm, ms in sorted(arms.items())},
        )

    @property
    def last_reset_ms(self) -> int:
        return max([self.reset_ms, *self.arm_resets_ms.values()])

    def reset_of(self, arm_id: str) -> int:
        return max(self.reset_ms, self.arm_resets_ms.get(arm_id, 0))


Link = Literal["logit", "probit"]

_OF_THE_PAPER = ("dynamic", "static")
# The keys that only some models take, with those models.
MODEL_KEYS: dict[str, tuple[str, ...]] = {
    "particles": ("adaptive", *_OF_THE_PAPER),
    "drift": ("dynamic",),
    "moves": ("static",),
    "ess_threshold": _OF_THE_PAPER,
    "link": _OF_THE_PAPER,
    "hierarchical": _OF_THE_PAPER,
    "intercept_mean": _OF_THE_PAPER,
    "coefficient_sd": _OF_THE_PAPER,
    "shared_features": _OF_THE_PAPER,
    "constraints": _OF_THE_PAPER,
}


class Spec(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A campaign's arms, features and model. Every key has a default."""

    campaign_id: Annotated[Id | None, Meta(description="In a campaign file.")] = None
    arms: Annotated[list[Id | ArmSpec], Meta(description="The arms to start with.")] = []
    features: Annotated[
        dict[str, Feature],
        Meta(
            description="For each context field to learn from: its levels, `categorical` to "
            "discover them, `numeric`, or a numeric range. Or `hour_of_day` or `day_of_week`."
        ),
    ] = {}
    goal: Annotated[Goal, Meta(description="What to have most of, for each impression.")] = "clicks"
    model: Literal["adaptive", "dynamic", "static", "beta"] = "adaptive"
    floor: Annotated[
        Share | None,
        Meta(description="Each arm's least share. By default, 1% of traffic is spread evenly."),
    ] = None
    cap: Annotated[Share | None, Meta(description="Each arm's greatest share.")] = None
    value: ClickValue = 1.0  # of each arm that has none of its own
    holdout: Annotated[float, Meta(ge=0, lt=1, description="The share served evenly.")] = 0.0
    shadow: Annotated[bool, Meta(description="Whether another system serves it.")] = False
    start: Moment | None = None
    end: Moment | None = None
    timezone: Annotated[str, Meta(description="An IANA name, for features of time.")] = "UTC"
    public: Annotated[bool, Meta(description="Whether browsers may serve it.")] = False
    controls: Controls = Controls()
    prior: Prior | None = None  # of each arm that has none of its own
    classes: Annotated[dict[str, Beliefs], Meta(description="Priors that go by a name.")] = {}

    particles: Annotated[int, Meta(ge=16, le=100_000)] | None = None
    drift: Annotated[float, Meta(ge=0, le=100, description="The sd gained in an hour.")] | None = (
        None
    )
    moves: Annotated[int, Meta(ge=1, le=1000)] | None = None
    ess_threshold: Annotated[float, Meta(ge=0.05, le=1)] | None = None
    link: Link | None = None
    hierarchical: bool | None = None
    intercept_mean: Annotated[float, Meta(ge=-30, le=30)] | None = None
    coefficient_sd: Annotated[float, Meta(ge=1e-3, le=100)] | None = None
    shared_features: list[str] | None = None
    constraints: list[Constraint] | None = None

    def __post_init__(self) -> None:
        _refuse_repeats("arm", self.arm_ids)
        for name, feature in self.features.items():
            if isinstance(feature, list):
                _refuse_repeats(f"feature {name!r}: level", map(level_name, feature))
        self._check_terms()
        check_content([arm for arm in self.arms if isinstance(arm, ArmSpec)])
        for key, models in MODEL_KEYS.items():
            if getattr(self, key) is not None and self.model not in models:
                raise ValueError(f"`{key}` is for model {' or '.join(models)}, not {self.model}")
        for prior in (self.prior, *self._own_priors().values()):
            self.resolve(prior)
        for name in self.shared_features or []:
            self._feature(name)
        for constraint in self.constraints or []:
            self._check_constraint(constraint)

    @property
    def arm_ids(self) -> list[str]:
        return [str(arm.id if isinstance(arm, ArmSpec) else arm) for arm in self.arms]

    @property
    def start_ms(self) -> int | None:
        return milliseconds(self.start)

    @property
    def end_ms(self) -> int | None:
        return milliseconds(self.end)

    def arm_specs(self, arm_ids: Iterable[str]) -> dict[str, ArmSpec]:
        """Each arm's own spec, with the campaign's floor, cap, value and controls filled in."""
        own = {str(arm.id): arm for arm in self.arms if isinstance(arm, ArmSpec)}
        paused = set(self.controls.paused_arms)
        return {
            name: replace(
                arm,
                state="paused" if name in paused and arm.state != "retired" else arm.state,
                floor=self.floor if arm.floor is None else arm.floor,
                cap=self.cap if arm.cap is None else arm.cap,
                value=self.value if arm.value is None else arm.value,
            )
            for name in arm_ids
            for arm in [own.get(name) or ArmSpec(name)]
        }

    def prior_of(self, arm_id: str) -> Prior | None:
        return self._own_priors().get(arm_id) or self.prior

    def resolve(self, prior: Prior | None) -> ArmPrior:
        if isinstance(prior, str):
            if prior not in self.classes:
                raise strict.unknown("class", prior, self.classes)
            prior = self.classes[prior]
        resolved = ArmPrior() if prior is None else prior_from(prior)
        if resolved.lift and self.model != "adaptive":
            raise ValueError(f"a prior's `lift` is for model adaptive, not {self.model}")
        return resolved

    def check_floors(self, arm_ids: Iterable[str]) -> None:
        """Raises ValueError unless there is room for the floors of all these arms."""
        check_floors([arm for arm in self.arm_specs(arm_ids).values() if arm.state != "retired"])

    def has_room_for(self, arm_ids: Iterable[str]) -> bool:
        try:
            self.check_floors(arm_ids)
        except ValueError:
            return False
        return True

    def _check_terms(self) -> None:
        self.check_floors(self.arm_ids)
        if self.cap == 0:
            raise ValueError("a campaign cannot have a cap of 0: pause it")
        if self.cap is not None and (self.floor or 0.0) > self.cap:
            raise ValueError(f"the floor of {self.floor} is above the cap of {self.cap}")
        if not self.controls.paused_arms:  # a pause is never refused, whatever the caps
            arms = self.arm_specs(self.arm_ids).values()
            check_caps([arm for arm in arms if arm.state in SERVED_STATES])
        values = [self.value, *(arm.value for arm in self.arms if isinstance(arm, ArmSpec))]
        if self.goal == "clicks" and 0 in values:
            raise ValueError('a click\'s `value` can be 0 only when `goal` is not "clicks"')
        if self.start_ms and self.end_ms and self.end_ms <= self.start_ms:
            raise ValueError("`end` must be after `start`")
        check_timezone(self.timezone)

    def _own_priors(self) -> dict[str, Prior | None]:
        return {str(arm.id): arm.prior for arm in self.arms if isinstance(arm, ArmSpec)}

    def _feature(self, name: str) -> Feature:
        if name not in self.features:
            raise strict.unknown("feature", name, self.features)
        return self.features[name]

    def _check_constraint(self, constraint: Constraint) -> None:
        for arm in (constraint.arm, constraint.above):
            if arm is not None and str(arm) not in self.arm_ids:
                raise strict.unknown("arm", str(arm), self.arm_ids)
        name, level = constraint.feature, constraint.level
        feature = "numeric" if name is None else self._feature(name)
        if feature in TIME_FEATURES:
            raise ValueError(f"{name!r} is a feature of time, which takes no constraint")
        if isinstance(feature, list) or feature == "categorical":
            listed = map(level_name, feature) if isinstance(feature, list) else []
            if level is None or level_name(level) not in listed:
                raise ValueError(f"a constraint on {name!r} needs a `level` that the feature lists")
        elif level is not None:
            raise ValueError("a constraint's `level` needs a categorical `feature`")
        if name in (self.shared_features or []) and constraint.arm is not None:
            raise ValueError(f"{name!r} is shared by all arms, so its constraint takes no `arm`")


def parse_spec(data: object, path: str = "") -> Spec:
    table = data if isinstance(data, Mapping) else {}
    # Parts first, because msgspec's message would name neither the entry nor the cure.
    for key in ("features", "classes"):
        for name, entry in table[key].items() if isinstance(table.get(key), Mapping) else ():
            try:
                strict.convert({key: {name: entry}}, Spec, path)
            except ValueError as error:
                hint = f"; in TOML, put `{name}` above [{key}]" * (name in Spec.__struct_fields__)
                raise ValueError(
                    str(error).replace(f"{key}[...]", f"{key}.{name}") + hint
                ) from None
    for key in ("start", "end"):
        try:
            strict.convert({key: table.get(key)}, Spec)
        except ValueError:
            raise ValueError(
                f"`{path}{key}` must be a time with its zone, like 2027-04-01T09:00:00+02:00, or "
                f"milliseconds since 1970, not {table[key]!r:.40}"
            ) from None
    if isinstance(table.get("arms"), Mapping):
        raise ValueError(f'`{path}arms` must be a list, like ["a", {{id = "b", cap = 0.5}}]')
    return strict.convert(data, Spec, path)


def level_name(value: str | float) -> str:
    """One spelling for a categorical value, so that 3, 3.0 and "3" are the same level."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _refuse_repeats(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{what} {name!r} is listed {count} times")
