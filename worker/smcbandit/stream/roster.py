"""Discovers campaigns, arms and levels from impressions, within the limits."""

from smcbandit.bandit.bandit import Bandit
from smcbandit.bandit.models import model_bytes
from smcbandit.serving.features import Encoder, Segment
from smcbandit.stream.campaign import Campaign
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.event import Event
from smcbandit.stream.reader import campaign_hash
from smcbandit.wire.rejections import Reason, Refusal


class Roster:
    def __init__(self, campaigns: dict[str, Campaign], config: TaskConfig) -> None:
        """Brings `campaigns` into line with the configured specs; raises ValueError if it can't."""
        self._campaigns = campaigns
        self._config = config
        for spec in (config.default_spec, *config.specs.values()):
            if spec.constraints:  # one that cannot hold must fail now, and not at some later event
                trial = Bandit.from_spec(spec, seed=0)
                if not trial.arms:
                    trial.add_arm("any")
        self._default_encoder = Encoder.of(config.default_spec.features)
        self.restarted = [
            campaign_id for campaign_id in campaigns if self._follow_spec(campaign_id)
        ]
        for campaign_id in config.specs:
            if campaign_id not in campaigns and config.is_home(campaign_id):
                self._open(campaign_id)
        self._model_bytes = sum(map(_bytes_of, campaigns.values()))

    def admit(self, impression: Event) -> Segment | Refusal:
        """Counts the impression and returns its segment. A refusal changes nothing."""
        campaign = self._campaigns.get(impression.campaign_id)
        encoder = campaign.bandit.encoder if campaign else self._default_encoder
        try:
            segment = encoder.segment(impression.context) if impression.context else ()
        except ValueError as error:
            return Refusal(Reason.INVALID_CONTEXT, str(error))
        new_levels = encoder.new_levels(segment) if encoder.discovering else []
        if campaign is None or new_levels or impression.arm_id not in campaign.totals:
            if refusal := self._check_growth(campaign, encoder, impression.arm_id, new_levels):
                return refusal
            campaign = self._grow(campaign, impression, segment)
        campaign.tally(impression.arm_id, impressions=1)
        return segment

    def _check_growth(
        self,
        campaign: Campaign | None,
        encoder: Encoder,
        arm_id: str,
        new_levels: list[tuple[str, str]],
    ) -> Refusal | None:
        limits = self._config.limits
        if campaign is None and len(self._campaigns) >= limits.campaigns:
            return Refusal(Reason.TOO_MANY_CAMPAIGNS, "see limits.campaigns")
        spec = campaign.bandit.spec if campaign else self._config.default_spec
        num_arms = len({arm_id, *(campaign.totals if campaign else spec.arm_ids)})
        if num_arms > limits.arms_per_campaign:
            return Refusal(Reason.TOO_MANY_ARMS, "see limits.arms_per_campaign")
        try:
            spec.check_floor(num_arms)
        except ValueError as error:
            return Refusal(Reason.TOO_MANY_ARMS, str(error))
        for name, level in new_levels:
            if len(level) > limits.id_length:
                return Refusal(Reason.ID_TOO_LONG, f"a level of {name!r}; see limits.id_length")
            if len(encoder.levels[name]) >= limits.levels_per_feature:
                return Refusal(
                    Reason.TOO_MANY_LEVELS, f"in {name!r}; see limits.levels_per_feature"
                )
        grown = model_bytes(spec, num_arms, encoder.num_columns + len(new_levels))
        if self._model_bytes + grown - _bytes_of(campaign) > limits.model_bytes:
            return Refusal(Reason.MODELS_TOO_LARGE, "see limits.model_bytes")
        return None

    def _grow(self, campaign: Campaign | None, impression: Event, segment: Segment) -> Campaign:
        self._model_bytes -= _bytes_of(campaign)
        campaign = campaign or self._open(impression.campaign_id)
        if impression.arm_id not in campaign.totals:
            campaign.add_arm(impression.arm_id)
        campaign.bandit.discover_levels(segment)
        self._model_bytes += _bytes_of(campaign)
        return campaign

    def _open(self, campaign_id: str) -> Campaign:
        bandit = Bandit.from_spec(self._config.spec_for(campaign_id), self._seed(campaign_id))
        campaign = self._campaigns[campaign_id] = Campaign(bandit)
        for arm_id in bandit.arms:
            campaign.tally(arm_id)
        return campaign

    def _follow_spec(self, campaign_id: str) -> bool:
        spec = self._config.spec_for(campaign_id)
        try:
            return self._campaigns[campaign_id].follow(spec, self._seed(campaign_id))
        except ValueError as error:
            raise ValueError(f"campaign {campaign_id!r}: {error}") from None

    def _seed(self, campaign_id: str) -> int:
        return campaign_hash(campaign_id) ^ self._config.seed


def _bytes_of(campaign: Campaign | None) -> int:
    if campaign is None:
        return 0
    bandit = campaign.bandit
    return model_bytes(bandit.spec, len(bandit.arms), bandit.encoder.num_columns)
