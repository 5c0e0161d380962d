"""What a campaign's posterior says of its arms, and how a probe spreads its traffic."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from smcbandit.bandit import posterior
from smcbandit.bandit.posterior import Estimate
from smcbandit.bandit.state import BanditState
from smcbandit.bandit.view import PosteriorView
from smcbandit.serving.bounds import bounded, even_split
from smcbandit.serving.terms import Terms
from smcbandit.stream.campaigns.maturity import Maturity, Outlook
from smcbandit.stream.campaigns.scoring import Scoring
from smcbandit.stream.values import DecisionDraft
from smcbandit.wire.decisions import SERVED_STATES, Allocation, Importance, Worth


class PosteriorSummary(NamedTuple):
    estimates: dict[str, Estimate]
    probability_best: dict[str, float]
    leader: str | None
    expected_loss: float
    allocation: Allocation
    scoring: Scoring
    importance: dict[str, Importance]
    worths: dict[str, Worth]
    outlook: Outlook

    @classmethod
    def empty(cls) -> "PosteriorSummary":
        return cls({}, {}, None, 0.0, {}, Scoring(), {}, {}, Outlook())

    @classmethod
    def of(
        cls, bandit: BanditState, terms: Mapping[str, Terms], maturity: Maturity | None = None
    ) -> "PosteriorSummary":
        if not bandit.arms:
            return cls.empty()
        view = PosteriorView(bandit, terms, bandit.spec.end_ms)
        rates = view.rates(*view.traffic)
        worths = view.worths(*view.traffic, rates)
        estimates = dict(zip(bandit.arms, posterior.estimates(rates), strict=True))
        stated: Iterable[Iterable[float]] = (
            ([terms[name].value * each for each in own] for name, own in estimates.items())
            if bandit.spec.goal == "clicks"
            else posterior.worths(worths)
        )
        return cls(
            estimates,
            view.by_arm(view.probability_best(worths)),
            *view.leader(worths),
            view.allocation(*view.traffic),
            Scoring.of(bandit, view),
            view.importances,
            {name: Worth(*own) for name, own in zip(bandit.arms, stated, strict=True)},
            maturity.outlook(bandit.arms, view.click_worth.timing)
            if maturity and maturity.passed
            else Outlook(),
        )

    def fallback(self, terms: Mapping[str, Terms]) -> "PosteriorSummary":
        """For a model that fails: these shares as far as the arms' terms allow, or even ones."""
        served = {name: own for name, own in terms.items() if own.state in SERVED_STATES}
        weights = [self.allocation.get(name, 0.0) - own.floor for name, own in served.items()]

        def wins(arms: Sequence[int]) -> list[float]:
            own = [max(weights[arm], 1e-9) for arm in arms]
            return [weight / sum(own) for weight in own]

        floors, caps = [own.floor for own in served.values()], [own.cap for own in served.values()]
        allocation = dict(zip(served, bounded(wins, floors, caps), strict=True))
        leader = max(allocation, key=allocation.__getitem__, default=None)
        return self._replace(
            leader=leader, allocation=allocation, scoring=Scoring(self.scoring.features)
        )


def spread(draft: DecisionDraft) -> DecisionDraft:
    """Moved towards an even split, until a sole leader would have half of the traffic.

    It is done by raising the floors, which every ad server keeps in every context.
    """
    if len(draft.allocation) < 2:
        return draft
    arms = {name: draft.arms[name] for name in draft.allocation}
    even, part = even_split(arms, arms), len(arms) / (2 * (len(arms) - 1))

    def mixed(own: Allocation) -> Allocation:
        return {name: (1 - part) * share + part * even[name] for name, share in own.items()}

    floors = mixed({name: arm.floor for name, arm in arms.items()})
    raised = {name: replace(arm, floor=min(floors[name], arm.cap)) for name, arm in arms.items()}
    return draft._replace(
        allocation=mixed(draft.allocation),
        arms=draft.arms | raised,
        segments=[replace(each, allocation=mixed(each.allocation)) for each in draft.segments],
    )
