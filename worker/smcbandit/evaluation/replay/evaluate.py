"""Evaluates policies on each campaign apart, and on all together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from typing import NamedTuple
from zlib import crc32

import numpy as np

from smcbandit.bandit.adaptive.model import AdaptiveModel
from smcbandit.evaluation.jobs import Runner, run_showing
from smcbandit.evaluation.past_tests import PastTest
from smcbandit.evaluation.policies import BASELINES, from_spec
from smcbandit.evaluation.replay import totals
from smcbandit.evaluation.replay.estimates import Evidence
from smcbandit.evaluation.replay.log import Log, NotSupportedError
from smcbandit.evaluation.replay.serving import Serving
from smcbandit.evaluation.replay.walk import Entrant, Method, Plan, Walk, walk
from smcbandit.tables.workspace import Progress, unseen
from smcbandit.wire.strict import listing

DEFAULT = "adaptive"
POLICIES = {name: Entrant(make, learns=name != "random") for name, make in BASELINES.items()} | {
    "static": Entrant(from_spec(model="static", link="probit", floor=0)),
    "dynamic": Entrant(from_spec(model="dynamic", link="probit", floor=0)),
    DEFAULT: Entrant(from_spec(), AdaptiveModel.most_levels),
}
MOST_UPDATES, FEWEST_UPDATES = 500, 20  # in one campaign
_ALL_UPDATES = 20_000  # shared among the campaigns, by their rows
_FEWEST_ROWS = 20  # in a batch
_MOST_RUNS, _SPARE_UPDATES, _SPARE_ROWS = 5, 2500, 2_000_000  # more runs, while they are cheap
_TEST_RUNS = 100  # shared among the tests


class Request(NamedTuple):
    policies: Mapping[str, Entrant]  # the last is the one to lead with
    runner: Runner
    method: Method | None = "dr"  # None is the paper's, as far as each log allows
    batch: int | None = None
    runs: int | None = None
    seed: int = 1
    paper: bool = False


@dataclass
class CampaignResult:
    name: str
    arm_names: list[str]
    impressions: int
    clicks: int
    evidence: dict[str, Evidence]  # by policy
    walks: dict[str, Walk] = field(default_factory=dict)  # of a log; totals have none
    serving: Serving | None = None
    plan: Plan | None = None


@dataclass
class Evaluation:
    campaigns: list[CampaignResult]
    left_out: dict[str, str]  # with the reason
    runs: int

    @property
    def lead(self) -> str:
        return list(self.campaigns[0].evidence)[-1]

    def combined(self) -> dict[str, Evidence]:
        names = self.campaigns[0].evidence
        return {k: reduce(add, (own.evidence[k] for own in self.campaigns)) for k in names}


def evaluate_logs(logs: Sequence[Log], request: Request, show: Progress = unseen) -> Evaluation:
    """Raises ValueError if no campaign supports a verdict."""
    num_rows, left_out = sum(map(len, logs)), dict[str, str]()
    batches = [request.batch or _usual_batch(len(log), num_rows) for log in logs]
    updates = sum(len(log) / batch for log, batch in zip(logs, batches, strict=True))
    spare = min(_SPARE_UPDATES / updates, _SPARE_ROWS / num_rows, _MOST_RUNS)
    runs, prepared = request.runs or max(int(spare), 1), []
    for number, (log, batch) in enumerate(zip(logs, batches, strict=True)):
        show("Surveying", number / len(logs))
        try:
            serving = Serving(log)
            prepared.append(
                (log, serving, Plan(_method(serving, request.method), batch, range(runs)))
            )
        except NotSupportedError as why:
            left_out[log.name] = str(why)

    jobs = [
        partial(
            walk, log, serving, entrant, plan._replace(seeds=_seeds(request, log.name, k, runs))
        )
        for log, serving, plan in prepared
        for k, entrant in request.policies.items()
    ]
    if len(jobs) == 1:  # it runs in this process, so it can show its own progress
        jobs = [partial(jobs[0], show=partial(show, "Replaying"))]
    walks, campaigns = run_showing(request.runner, jobs, show, "Replaying"), []
    for log, serving, plan in prepared:
        own = {name: next(walks) for name in request.policies}
        evidence = {name: each.evidence for name, each in own.items()}
        facts = log.name, log.arm_names, len(log), serving.clicks
        result = CampaignResult(*facts, evidence, own, serving, plan)
        if list(evidence.values())[-1].verdict() == "not supported":
            left_out[log.name] = _why_not_covered([result])
        else:
            campaigns.append(result)
    evaluation = _checked(Evaluation(campaigns, left_out, runs))
    if evaluation.combined()[evaluation.lead].verdict() == "not supported":
        raise ValueError(f"the log cannot support a verdict: {_why_not_covered(campaigns)}")
    return evaluation


def evaluate_tests(
    tests: Sequence[PastTest],
    dispersion: totals.Dispersion,
    request: Request,
    show: Progress = unseen,
) -> Evaluation:
    """Raises ValueError if no test supports a verdict."""
    left_out = {}
    for test in tests:
        try:
            totals.check_even(test)
        except NotSupportedError as why:
            left_out[test.name] = str(why)
    even = [test for test in tests if test.name not in left_out]
    runs = request.runs or math.ceil(_TEST_RUNS / len(tests))
    jobs = [
        partial(totals.replay_test, test, own.make, dispersion, _seeds(request, test.name, k, runs))
        for test in even
        for k, own in request.policies.items()
    ]
    found = run_showing(request.runner, jobs, show, "Replaying")
    campaigns = [
        CampaignResult(
            test.name,
            [arm.name for arm in test.arms],
            sum(arm.impressions for arm in test.arms),
            sum(arm.clicks for arm in test.arms),
            {name: next(found) for name in request.policies},
        )
        for test in even
    ]
    campaigns.sort(key=lambda each: -each.impressions)
    return _checked(Evaluation(campaigns, left_out, runs))


def _usual_batch(own_rows: int, all_rows: int) -> int:
    updates = min(max(_ALL_UPDATES * own_rows / all_rows, FEWEST_UPDATES), MOST_UPDATES)
    return max(math.ceil(own_rows / updates), _FEWEST_ROWS)


def _method(serving: Serving, asked: Method | None) -> Method:
    if asked == "ips" and not serving.is_stated:
        raise NotSupportedError(
            "IPS needs each row's propensity; name the column with --propensity"
        )
    if asked == "uniform" and not serving.is_uniform:
        raise NotSupportedError("it was not served uniformly, by its propensities; drop --method")
    return asked or ("uniform" if serving.is_uniform else "ips")


def _seeds(request: Request, campaign: str, policy: str, runs: int) -> list[int]:
    """With the same seeds, policies would keep the same rows, and so share their luck."""
    entropy = [request.seed, crc32(campaign.encode()), crc32(policy.encode())]
    seeds: list[int] = np.random.default_rng(entropy).integers(2**62, size=runs).tolist()
    return seeds


def _checked(evaluation: Evaluation) -> Evaluation:
    if evaluation.campaigns:
        return evaluation
    (name, why), count = next(iter(evaluation.left_out.items())), len(evaluation.left_out)
    if count > 1:
        raise ValueError(f"none of the {count:,} campaigns supports a verdict. In {name!r}, {why}")
    raise ValueError(
        f"{f'campaign {name!r}' if name else 'the log'} cannot support a verdict: {why}"
    )


def _why_not_covered(campaigns: Sequence[CampaignResult]) -> str:
    """Names the arms whose rows are furthest from what the policy's choices need."""
    walks = [list(each.walks.values())[-1] for each in campaigns]
    coverage = reduce(add, (each.evidence for each in walks)).coverage
    gaps: dict[str, float] = {}
    for campaign, (_, course, _) in zip(campaigns, walks, strict=True):
        own = (course.covered - course.chosen).sum(axis=0) * np.sign(coverage - 1)
        for name, gap in zip(campaign.arm_names, own.tolist(), strict=True):
            gaps[name] = gaps.get(name, 0.0) + gap
    widest = max(gaps.values())
    arms = listing([name for name, gap in gaps.items() if gap >= widest / 2])
    if coverage > 1:
        return f"it shows {arms} more often than its propensities say, so they are wrong"
    return (
        f"it has no rows for {1 - coverage:.0%} of the policy's choices, because some visits had "
        f"next to no chance of {arms}. Name a column that lists each visit's arms with --eligible"
    )
