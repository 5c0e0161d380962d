"""The models that a spec can name."""

from collections.abc import Iterable
from typing import NamedTuple

from smcbandit.bandit.adaptive.model import AdaptiveModel
from smcbandit.bandit.beta import BetaModel
from smcbandit.bandit.exploration import AllocationPolicy, HorizonAware, ThompsonSampling
from smcbandit.bandit.model import Model
from smcbandit.bandit.outcomes.factors import FACTORS_OF, Factor
from smcbandit.bandit.particles.dynamic import DynamicFilter
from smcbandit.bandit.particles.static import StaticFilter
from smcbandit.checkpoint import format3
from smcbandit.wire.spec import Spec

_DELAY_BYTES = 1200  # of one arm


class ModelKind(NamedTuple):
    live: type[Model]
    stored: type[format3.Model]
    policy: AllocationPolicy


MODELS = {
    "adaptive": ModelKind(AdaptiveModel, format3.AdaptiveModel, HorizonAware()),
    "dynamic": ModelKind(DynamicFilter, format3.DynamicFilter, ThompsonSampling()),
    "static": ModelKind(StaticFilter, format3.StaticFilter, ThompsonSampling()),
    "beta": ModelKind(BetaModel, format3.BetaModel, ThompsonSampling()),
}


def model_bytes(spec: Spec, num_arms: int, num_columns: int, factors: Iterable[Factor] = ()) -> int:
    """With the `factors` that it has, and those that its goal may open."""
    size = MODELS[spec.model].live.num_bytes(spec, num_arms, num_columns)
    if count := len({*factors, *FACTORS_OF[spec.goal]}):
        each = AdaptiveModel.num_bytes(Spec(features=spec.features), num_arms, num_columns)
        size += count * each + _DELAY_BYTES * num_arms
    return size
