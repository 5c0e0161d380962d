"""Whether a campaign may open or grow, under the limits and the memory budget."""

from collections.abc import Collection

from smcbandit.bandit.models import model_bytes
from smcbandit.bandit.outcomes.factors import FACTORS_OF, Factor
from smcbandit.serving.draws import most_packed_bytes
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.memory import OUT_OF_MEMORY, Footprint
from smcbandit.stream.values import MissingCause
from smcbandit.wire.limits import Limits
from smcbandit.wire.rejections import Reason, Refusal
from smcbandit.wire.spec import Spec

# What a campaign takes beside its model's arrays.
_CAMPAIGN_BYTES, _ARM_BYTES, _COLUMN_BYTES, _SEGMENT_BYTES = 20_000, 2500, 400, 400


class Capacity:
    def __init__(self, limits: Limits, footprint: Footprint) -> None:
        self._limits, self._footprint = limits, footprint
        self._sizes: dict[str, int] = {}  # of each campaign's model
        self._factors: dict[str, Collection[Factor]] = {}  # of those that have any
        self._model_bytes = 0

    def measure(self, campaign_id: str, campaign: Campaign | None) -> None:
        """Call after a campaign has changed its arms or columns, or has gone."""
        self._model_bytes -= self._sizes.pop(campaign_id, 0)
        self._factors.pop(campaign_id, None)
        memory = 0
        if campaign:
            if factors := campaign.factors:
                self._factors[campaign_id] = factors
            self._model_bytes += self._sizes.setdefault(campaign_id, campaign.model_bytes)
            memory = _memory_of(
                campaign.spec, len(campaign.arm_ids), campaign.encoder.num_columns, factors
            )
            memory += _SEGMENT_BYTES * campaign.num_segments
        self._footprint.set_model(campaign_id, memory)

    def check(self, campaign_id: str, spec: Spec, num_arms: int, columns: int) -> Refusal | None:
        """Whether a campaign, or a new one, may grow to these arms and columns."""
        if campaign_id not in self._sizes and len(self._sizes) >= self._limits.campaigns:
            return Refusal(Reason.TOO_MANY_CAMPAIGNS, "see limits.campaigns")
        if num_arms > self._limits.arms_per_campaign:
            return Refusal(Reason.TOO_MANY_ARMS, "see limits.arms_per_campaign")
        return self._check_size(campaign_id, spec, num_arms, columns)

    def check_level(
        self, campaign_id: str, campaign: Campaign, feature: str, level: str = ""
    ) -> MissingCause | None:
        if len(level) > self._limits.id_length:
            return "too_long"
        most = self._limits.levels_per_feature or campaign.most_levels
        if len(campaign.encoder.levels[feature]) >= most:
            return "too_many_levels"
        # It leaves room for as many arms again, since a refused arm would cost its impressions.
        size = 2 * len(campaign.arm_ids), campaign.encoder.num_columns + 1
        return "no_room" if self._check_size(campaign_id, campaign.spec, *size) else None

    def fits_factor(self, campaign_id: str, campaign: Campaign, name: Factor) -> bool:
        """Those of its goal are part of its size from the start."""
        size = len(campaign.arm_ids), campaign.encoder.num_columns
        is_needed = name in FACTORS_OF[campaign.spec.goal]
        return is_needed or not self._check_size(campaign_id, campaign.spec, *size, name)

    def _check_size(
        self, campaign_id: str, spec: Spec, arms: int, columns: int, *more: Factor
    ) -> Refusal | None:
        size = spec, arms, columns, [*self._factors.get(campaign_id, ()), *more]
        growth = model_bytes(*size) - self._sizes.get(campaign_id, 0)
        if self._model_bytes + growth > self._limits.model_bytes:
            return Refusal(Reason.MODELS_TOO_LARGE, "see limits.model_bytes")
        fits = self._footprint.allows_model(campaign_id, _memory_of(*size))
        return None if fits else OUT_OF_MEMORY


def _memory_of(spec: Spec, num_arms: int, num_columns: int, factors: Collection[Factor]) -> int:
    """A checkpoint copies the model, and the last decision may have other draws than the next."""
    arrays = model_bytes(spec, num_arms, num_columns, factors)
    arrays += most_packed_bytes(num_arms, num_columns)
    return 2 * arrays + _CAMPAIGN_BYTES + _ARM_BYTES * num_arms + _COLUMN_BYTES * num_columns
