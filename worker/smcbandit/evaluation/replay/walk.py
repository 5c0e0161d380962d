"""Walks a policy through one campaign's log, weighing each row by its chance of showing that."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from smcbandit.arrays import Bools, Floats, Ints
from smcbandit.bandit.particles.filter import ParticleFilter
from smcbandit.evaluation.policies import PolicyMaker
from smcbandit.evaluation.replay.contexts import Contexts
from smcbandit.evaluation.replay.estimates import BLOCKS, Evidence, terms_of
from smcbandit.evaluation.replay.learner import Learner
from smcbandit.evaluation.replay.log import Delays, Log, Records
from smcbandit.evaluation.replay.serving import Serving

Method = Literal["dr", "ips", "uniform"]

_BURST_SHARE, _LONGEST_BURST_MS = 0.02, 3_600_000  # of a log's time, and at most
_POOLED_CLICKS = 20.0  # what the campaign's rate is worth, in the forecast of an arm's reward


class Entrant(NamedTuple):
    make: PolicyMaker
    most_levels: Callable[[int], int] = ParticleFilter.most_levels  # for those that take dense rows
    learns: bool = True  # or else it need not pick, and every row counts by its chance


class Plan(NamedTuple):
    method: Method
    batch: int  # the policy acts on this many rows, and only then learns from them
    seeds: Sequence[int]  # one for each run


class Course(NamedTuple):
    """Each is (periods, arms)."""

    shown: Floats  # in the log
    earned: Floats
    chosen: Floats  # the impressions that the policy would have given
    covered: Floats  # and the weight of the rows that stand for those


class Walk(NamedTuple):
    evidence: Evidence  # of the runs' mean policy
    course: Course
    by_run: Floats  # (runs, 2): the weighted reward, and the weight


def walk(
    log: Log,
    serving: Serving,
    entrant: Entrant,
    plan: Plan,
    show: Callable[[float], None] = lambda done: None,
) -> Walk:
    walker = _Walker(log, serving, entrant, plan)
    for first in range(0, len(log), plan.batch):
        for start, records in log.pieces(first, first + plan.batch):
            show(start / len(log))
            walker.serve(start, records)
        for learner in walker.learners:
            learner.learn(int(records["time_ms"][-1]))
    evidence = Evidence.of_rows(len(log), walker.products, walker.blocks, walker.learned)
    return Walk(evidence, walker.course, walker.by_run)


class _Walker:
    def __init__(self, log: Log, serving: Serving, entrant: Entrant, plan: Plan) -> None:
        self._log, self._serving, self._method = log, serving, plan.method
        self._learns = entrant.learns
        self._contexts = contexts = Contexts(log, entrant.most_levels(len(log.arm_names)))
        self._rng = np.random.default_rng(plan.seeds)
        delays = _outlasting_bursts(log) if plan.method == "dr" else log.delays
        policies = (entrant.make(contexts.problem, seed) for seed in plan.seeds)
        self.learners = [Learner(policy, delays, log.has_values) for policy in policies]
        self.products, self.blocks = np.zeros((4, 4)), np.zeros((BLOCKS, 4))
        self.course = Course(*np.zeros((4, BLOCKS, len(log.arm_names))))
        self.by_run, self.learned = np.zeros((len(plan.seeds), 2)), 0.0

    def serve(self, start: int, records: Records) -> None:
        eligible, propensities = self._serving.visits(start, records)
        codes, arms, rewards = self._contexts.codes(records), records["arm"], records["reward"]
        firsts, kind_of = _kinds(codes, eligible)
        contexts = self._contexts.rows(codes[firsts])
        shares, weights = np.zeros((len(firsts), eligible.shape[1])), np.zeros(len(records))
        for run, learner in enumerate(self.learners):
            own = learner.policy.probabilities(contexts, eligible[firsts])
            weighed, kept = self._weigh(own[kind_of, arms], propensities)
            learner.add(records[kept], contexts, kind_of[kept])
            self.by_run[run] += weighed @ rewards, weighed.sum()
            self.learned += kept.sum() / len(self.learners)
            shares += own / len(self.learners)
            counted = weighed if self._learns else own[kind_of, arms] / propensities
            weights += counted / len(self.learners)

        forecasts = self._forecasts()
        terms = terms_of(rewards, weights, forecasts[arms], (shares @ forecasts)[kind_of])
        self.products += terms.T @ terms
        blocks = (start + np.arange(len(records))) * BLOCKS // len(self._log)
        for block in range(blocks[0], blocks[-1] + 1):
            part = slice(*blocks.searchsorted([block, block + 1]))
            self.blocks[block] += terms[part].sum(axis=0)
            self.course.chosen[block] += np.bincount(kind_of[part], None, len(firsts)) @ shares
            sums = self.course.shown, self.course.earned, self.course.covered
            for total, each in zip(sums, (None, rewards[part], weights[part]), strict=True):
                total[block] += np.bincount(arms[part], each, len(forecasts))

    def _weigh(self, chances: Floats, propensities: Floats) -> tuple[Floats, Bools]:
        """The rows' weights, and which of them the policy learns from."""
        uniforms = self._rng.random(len(chances))
        if self._method == "uniform":
            return (kept := uniforms < chances) / propensities, kept
        weights = chances / propensities
        # It may not learn from rows that it would not have paid for by showing their arms.
        return weights, (uniforms < weights) | (self._method == "ips")

    def _forecasts(self) -> Floats:
        """Each arm's reward, from the rows so far."""
        shown, earned = self.course.shown.sum(axis=0), self.course.earned.sum(axis=0)
        pooled = _POOLED_CLICKS * len(self._log) / max(self._serving.clicks, 1)
        usual = self._serving.reward / len(self._log)
        forecasts: Floats = (earned + pooled * usual) / (shown + pooled)
        return forecasts


def _outlasting_bursts(log: Log) -> Delays:
    """A policy that learned at once could seem to gain by chasing one visitor's run of clicks."""
    first_ms, last_ms = (int(log.records[n : n + 1]["time_ms"][0]) for n in (0, len(log) - 1))
    least_ms = min(int(_BURST_SHARE * (last_ms - first_ms)), _LONGEST_BURST_MS)
    return Delays(*(max(own, least_ms) for own in log.delays))


def _kinds(codes: Ints, eligible: Bools) -> tuple[Ints, Ints]:
    """The first of each kind of visitor, and each row's kind. They are told apart by a hash."""
    is_same = not (eligible != eligible[0]).any()
    parts = codes if is_same else np.hstack([codes, np.packbits(eligible, axis=1)])
    if not parts.size:
        return np.zeros(1, np.int64), np.zeros(len(codes), np.int64)
    multipliers = np.random.default_rng(0).integers(2**63, size=parts.shape[1])
    _, firsts, kind_of = np.unique(parts @ multipliers, return_index=True, return_inverse=True)
    return firsts, kind_of
