"""A site that serves through the real client's rule, against the worker in memory."""

import itertools

import msgpack
import numpy as np

from smcbandit.service.admin.control import Control
from smcbandit.service.config.settings import Settings
from smcbandit.serving.chooser import Request
from smcbandit.serving.choosers import Choosers
from smcbandit.serving.decision_table import DecisionTable
from tests.support.events import SECOND

RATES = {"a": 0.2, "b": 0.1, "c": 0.05}


class Site:
    def __init__(self, rig, **settings):
        self.rig, self.settings = rig, settings
        self.rng, self.ids = np.random.default_rng(1), itertools.count()
        self._choosers, self._feed = Choosers("msgpack"), rig.log.follow("decisions")
        rig.start(**settings).run(2)

    def restart(self):
        self.rig.start(**self.settings).run(3)

    def chooser(self, campaign="c"):
        self._choosers.take(self._feed.read(0))
        return self._choosers[campaign]

    def decision(self, campaign="c"):
        return self.chooser(campaign).decision

    def serve(self, seconds, rates=RATES, campaign="c", step=5, each_step=60, visit=None):
        """`visit` gives one page's choices, each with its chance of a click."""
        for _ in range(seconds // step):
            chooser, now_ms = self.chooser(campaign), self.rig.now_ms
            request = Request(campaign, None, tuple(rates), None, now_ms)
            shown = [
                pair
                for _ in range(each_step)
                for pair in (
                    visit(chooser, request) if visit else self._one(chooser, request, rates)
                )
            ]
            self.log(shown)
            self.rig.run(1).now_ms += (step - 1) * SECOND
        self.rig.run(12)
        return self.decision(campaign)

    def log(self, shown):
        impressions, clicks = [], []
        for choice, rate in shown:
            ids = {"impression_id": next(self.ids), "campaign_id": choice.campaign_id}
            ids["ts_ms"] = choice.ts_ms
            impressions.append(
                ids
                | {"arm_id": choice.arm_id, "context": choice.context, "holdout": choice.holdout}
            )
            clicks += [ids] * (self.rng.random() < rate)
        self.rig.send(*([batch] if batch else [] for batch in (impressions, clicks)))

    def control(self):
        catalogue = Settings(**self.settings).catalogue()
        catalogue.read(self.rig.log.scan("campaigns"), "msgpack")
        table = DecisionTable("msgpack")
        table.take(self.rig.log.scan("decisions"))
        return Control(catalogue, table.decisions, self.rig.now_ms)

    def command(self, name, key, *arguments):
        change = getattr(self.control(), name)(key, *arguments)
        self.write(key, change.layer)
        return change

    def write(self, key, layer):
        """Waits only two seconds."""
        value = layer if layer is None or type(layer) is bytes else msgpack.packb(layer)
        self.rig.log.send("campaigns", key.encode(), value)
        self.rig.run(2)

    def _one(self, chooser, request, rates):
        choice = chooser.choose(request, self.rng.random)
        return [(choice, rates[choice.arm_id])] if choice else []
