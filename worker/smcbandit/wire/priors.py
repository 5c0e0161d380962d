"""What is believed of an arm's CTR before it is shown."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

Strength = Annotated[float, Meta(ge=1e-3, le=1e9)]


class Component(NamedTuple):
    weight: float
    alpha: float
    beta: float


Mixture = list[Component]


class Belief(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A Beta, as `alpha` and `beta` or as a `ctr` that is worth this many `impressions`. Or a
    `lift` over the campaign's usual arm."""

    alpha: Strength | None = None
    beta: Strength | None = None
    ctr: Annotated[float, Meta(gt=0, lt=1)] | None = None
    impressions: Strength | None = None
    weight: Annotated[float, Meta(gt=0, le=1e9, description="Its part in a mixture.")] = 1.0
    lift: Annotated[float, Meta(ge=-0.99, le=100, description="0.1 is 10% more.")] | None = None

    def __post_init__(self) -> None:
        if self.lift is None:
            self.parameters()
        elif self.alpha or self.beta or self.ctr or self.impressions or self.weight != 1:
            raise ValueError("a prior with a `lift` takes no other key")

    def parameters(self) -> tuple[float, float]:
        if self.alpha and self.beta and not (self.ctr or self.impressions):
            return self.alpha, self.beta
        if self.ctr and self.impressions and not (self.alpha or self.beta):
            return self.ctr * self.impressions, (1 - self.ctr) * self.impressions
        raise ValueError("a prior takes `alpha` and `beta`, or `ctr` and `impressions`, or `lift`")


Beliefs = Belief | Annotated[list[Belief], Meta(min_length=1, max_length=16)]
Prior = Annotated[
    str | Beliefs, Meta(description="A class's name, a lift, a Beta, or a mixture of Betas.")
]


class ArmPrior(NamedTuple):
    """As a model takes it."""

    mixture: Mixture | None = None
    lift: float = 0.0


def prior_from(beliefs: Beliefs) -> ArmPrior:
    if isinstance(beliefs, Belief) and beliefs.lift is not None:
        return ArmPrior(lift=beliefs.lift)
    parts = beliefs if isinstance(beliefs, list) else [beliefs]
    if any(part.lift is not None for part in parts):
        raise ValueError("a `lift` cannot be part of a mixture")
    total = sum(part.weight for part in parts)
    return ArmPrior([Component(part.weight / total, *part.parameters()) for part in parts])


def pseudo_counts(mixture: Mixture) -> tuple[float, float]:
    """The impressions and clicks of the one Beta that has the mixture's mean and variance."""
    means = [alpha / (alpha + beta) for _, alpha, beta in mixture]
    mean = sum(part.weight * own for part, own in zip(mixture, means, strict=True))
    variance = sum(
        weight * (own * (1 - own) / (alpha + beta + 1) + (own - mean) ** 2)
        for (weight, alpha, beta), own in zip(mixture, means, strict=True)
    )
    impressions = mean * (1 - mean) / variance - 1
    return impressions, mean * impressions
