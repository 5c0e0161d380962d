"""What an editor believes of an arm's CTR before it is shown."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

Strength = Annotated[float, Meta(ge=1e-3, le=1e9)]


class Component(NamedTuple):
    weight: float
    alpha: float
    beta: float


Mixture = list[Component]


class Beta(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Either `alpha` and `beta`, or a `ctr` that is worth this many `impressions`."""

    alpha: Strength | None = None
    beta: Strength | None = None
    ctr: Annotated[float, Meta(gt=0, lt=1)] | None = None
    impressions: Strength | None = None
    weight: Annotated[float, Meta(gt=0, le=1e9, description="Its part in a mixture.")] = 1.0

    def __post_init__(self) -> None:
        self.parameters()

    def parameters(self) -> tuple[float, float]:
        if self.alpha and self.beta and not (self.ctr or self.impressions):
            return self.alpha, self.beta
        if self.ctr and self.impressions and not (self.alpha or self.beta):
            return self.ctr * self.impressions, (1 - self.ctr) * self.impressions
        raise ValueError("a prior takes `alpha` and `beta`, or else `ctr` and `impressions`")


Betas = Beta | Annotated[list[Beta], Meta(min_length=1, max_length=16)]
Prior = Annotated[str | Betas, Meta(description="A class's name, a Beta, or a mixture of Betas.")]


def mixture_of(betas: Betas) -> Mixture:
    parts = betas if isinstance(betas, list) else [betas]
    total = sum(part.weight for part in parts)
    return [Component(part.weight / total, *part.parameters()) for part in parts]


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
