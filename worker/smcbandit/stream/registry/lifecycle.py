"""Keeps the registry's campaigns in line with their specs, their dates and their traffic."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from smcbandit.bandit.state import MAKE_ROOM_MS
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.registry.registry import CampaignRegistry
from smcbandit.wire.decisions import Decision
from smcbandit.wire.layers import is_prefix
from smcbandit.wire.spec_changes import reason_to_rebuild

_SWEEP_MS = 60_000


class CampaignLifecycle:
    def __init__(self, registry: CampaignRegistry, config: TaskConfig) -> None:
        self._registry, self._campaigns = registry, registry.campaigns
        self._config, self._catalogue = config, config.catalogue
        self._followed_version: int | None = None
        self._unopened: set[str] = set()  # declared, but there was no room
        self._swept_ms = 0
        self._notices: dict[str, str] = {}  # the newest of each campaign

    def take_notices(self) -> list[str]:
        notices, self._notices = self._notices, {}
        return [f"campaign {campaign_id!r} {notice}" for campaign_id, notice in notices.items()]

    def follow_specs(self) -> bool:
        """Returns whether that changed any campaign that was open."""
        if self._catalogue.version == self._followed_version:
            return False
        reached, self._followed_version = self._reached_by_changes(), self._catalogue.version
        has_changed = False
        for campaign_id in filter(self._campaigns.__contains__, reached):
            campaign, revision = (own := self._campaigns[campaign_id]), own.revision
            if is_deleted := self._catalogue.deleted_ms.get(campaign_id, 0) > campaign.deleted_ms:
                self._registry.remove(campaign_id)
            else:
                self._follow_spec(campaign_id, campaign)
            has_changed |= is_deleted or campaign.revision != revision
        self._open_declared(reached)
        return has_changed

    def follow_dates(self, wall_ms: int, read_through_ms: int) -> None:
        for campaign_id, campaign in self._campaigns.items():
            had_ended = campaign.phase == "ended"
            campaign.follow_dates(wall_ms, read_through_ms)
            if had_ended and campaign.phase != "ended":
                self._follow_spec(campaign_id, campaign)  # the arms that came meanwhile may start

    def audit(self, published: Mapping[str, Decision], wall_ms: int) -> None:
        """Compares new impressions with the decisions that they were served under."""
        for campaign_id, campaign in self._campaigns.items():
            if campaign.needs_audit:
                campaign.audit(published.get(campaign_id), wall_ms)
            if campaign.failure:
                self._notices[campaign_id] = campaign.take_failure()

    def sweep(self, now_ms: int) -> None:
        """Discovered campaigns, idle arms and discovered levels leave, once long unseen."""
        if now_ms < self._swept_ms + _SWEEP_MS:
            return
        makes_room = self._swept_ms and now_ms // MAKE_ROOM_MS > self._swept_ms // MAKE_ROOM_MS
        self._swept_ms = now_ms
        for campaign_id, campaign in list(self._campaigns.items()):
            if campaign.status not in ("active", "ended"):
                continue
            if makes_room:
                self._registry.make_room_for_levels(campaign_id)
            if campaign.last_seen_ms < now_ms - self._config.idle_ms:
                if not self._catalogue.is_declared(campaign_id):
                    self._registry.remove(campaign_id)
            elif self._registry.forget_unseen(campaign_id, now_ms):
                self._follow_spec(campaign_id, campaign)  # a waiting arm or a refused spec may fit
        self._open_declared()

    def _reached_by_changes(self) -> list[str]:
        if self._followed_version is None:
            return list(dict.fromkeys([*self._campaigns, *self._catalogue.declared()]))
        keys = self._catalogue.changed_since(self._followed_version)[::-1]
        prefixes = tuple(key[:-1] for key in keys if is_prefix(key))
        covered = [key for key in self._campaigns if key.startswith(prefixes)] if prefixes else []
        return list(dict.fromkeys([*covered, *keys]))

    def _open_declared(self, campaign_ids: Collection[str] = ()) -> None:
        """Those of these, and those that found no room before."""
        waiting, self._unopened = sorted(self._unopened), set()
        for campaign_id in dict.fromkeys([*waiting, *campaign_ids]):
            if campaign_id in self._campaigns or not self._catalogue.is_declared(campaign_id):
                continue
            if self._config.is_home(campaign_id) and (refusal := self._registry.open(campaign_id)):
                self._notices[campaign_id] = f"cannot open: {refusal.detail}"
                self._unopened.add(campaign_id)

    def _follow_spec(self, campaign_id: str, campaign: Campaign) -> None:
        (spec, error, is_whole), old = self._catalogue.resolve(campaign_id), campaign.spec
        if not is_whole:
            # The record that held its controls may have gone too.
            is_known = campaign_id in self._catalogue.controls
            controls = spec.controls if is_known else spec.controls | old.controls
            spec = replace(old, controls=controls)
        try:
            self._registry.respecify(campaign_id, spec)
        except ValueError as refused:
            error = str(refused)
            self._registry.respecify(campaign_id, replace(old, controls=spec.controls))
        if reason := reason_to_rebuild(old, campaign.spec):
            self._notices[campaign_id] = f"keeps only each arm's overall CTR, because {reason}"
        if error != campaign.spec_error:
            campaign.set_spec_error(error)
            if error:
                self._notices[campaign_id] = f"keeps its last good spec: {error}"
