"""The models that a spec can name."""

from typing import NamedTuple

from smcbandit.bandit.adaptive.model import AdaptiveModel
from smcbandit.bandit.beta import BetaModel
from smcbandit.bandit.exploration import AllocationPolicy, HorizonAware, ThompsonSampling
from smcbandit.bandit.model import Model
from smcbandit.bandit.particles.dynamic import DynamicFilter
from smcbandit.bandit.particles.static import StaticFilter
from smcbandit.checkpoint import format3
from smcbandit.wire.spec import Spec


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


def model_bytes(spec: Spec, num_arms: int, num_columns: int) -> int:
    return MODELS[spec.model].live.num_bytes(spec, num_arms, num_columns)
