"""Evaluates several policies on one log: the paper's Table 1, with intervals."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from zlib import crc32

import numpy as np
from scipy.special import ndtri
from scipy.stats import ttest_ind

from smcbandit.arrays import Floats
from smcbandit.evaluation.jobs import Runner
from smcbandit.evaluation.policies import BASELINES, PolicyMaker, from_spec
from smcbandit.evaluation.replay import estimates
from smcbandit.evaluation.replay.estimates import Interval
from smcbandit.evaluation.replay.log import Log
from smcbandit.evaluation.replay.uniformity import why_not_uniform
from smcbandit.evaluation.replay.walk import Method, Walk, propensities_of, walk

POLICIES: dict[str, PolicyMaker] = BASELINES | {
    "static": from_spec(model="static", link="probit", floor=0),
    "dynamic": from_spec(model="dynamic", link="probit", floor=0),
    "adaptive": from_spec(),
}
LEAST_CLICKS = 30  # effective ones: with fewer, the intervals of differences are not to be trusted


@dataclass
class Result:
    ctr: Interval
    ips: Interval | None
    gain: Interval  # over random, in CTR
    effective_rows: float
    verdict: str
    ctr_by_run: list[float]
    t_test_p: float | None
    shares: Floats  # (bins, arms)


def choose_method(log: Log, asked: Method | None) -> Method:
    objection = why_not_uniform(log)
    if asked == "ips" and log.propensities is None:
        raise ValueError("IPS needs each row's propensity; name the column with --propensity")
    if objection is None or asked == "ips":
        return asked or "uniform"
    stated = log.propensities
    if asked is None and stated is not None and np.ptp(stated) > 0:
        return "ips"
    raise ValueError(
        f"the log was not served uniformly: {objection}. Replaying it as if it were would be "
        "biased; give each row's true propensity with --propensity, and use --method ips"
    )


def evaluate(
    log: Log,
    policies: Mapping[str, PolicyMaker],
    method: Method,
    batch: int,
    seeds: list[int],
    runner: Runner,
) -> dict[str, Result]:
    """`policies` must begin with "random"."""
    # With the same seeds, policies would keep the same rows, and one piece of luck would move all.
    jobs = [
        partial(walk, log, make, method, batch, seed ^ crc32(name.encode()))
        for name, make in policies.items()
        for seed in seeds
    ]
    walks = runner(jobs)
    # Random needs no runs for its own weights, and without their noise it is a sharper baseline.
    even = 1 / (len(log.arm_names) * propensities_of(log))
    # Several policies are tried, so one would beat random by chance at a plain 95%.
    z = float(ndtri(1 - 0.025 / max(len(policies) - 1, 1)))
    results: dict[str, Result] = {}
    for name in policies:
        (weights, shares), by_run = _average(islice(walks, len(seeds)), log.clicks)
        weights = even if name == "random" else weights
        compared = name != "random" and method == "uniform"
        results[name] = Result(
            ctr=estimates.self_normalised(weights, log.clicks),
            ips=estimates.inverse_propensity(weights, log.clicks) if method == "ips" else None,
            gain=estimates.difference(weights, even, log.clicks),
            effective_rows=estimates.effective_rows(weights),
            verdict="baseline" if name == "random" else _verdict(weights, even, log.clicks, z),
            ctr_by_run=by_run,
            t_test_p=_t_test(by_run, results["random"].ctr_by_run) if compared else None,
            shares=shares,
        )
    return results


def _average(walks: Iterator[Walk], clicks: Floats) -> tuple[Walk, list[float]]:
    total, by_run = Walk(np.zeros(1), np.zeros(1)), []
    for each in walks:
        total = Walk(total.weights + each.weights, total.shares + each.shares)
        by_run.append(estimates.self_normalised(each.weights, clicks).value)
    return Walk(total.weights / len(by_run), total.shares / len(by_run)), by_run


def _verdict(weights: Floats, even: Floats, clicks: Floats, z: float) -> str:
    # By the log's own CTR, so that a policy cannot pass this by its luck.
    rows = min(estimates.effective_rows(weights), estimates.effective_rows(even))
    if rows * clicks.mean() < LEAST_CLICKS:
        return "too few clicks"
    gain = estimates.difference(weights, even, clicks, z)
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "cannot tell"


def _t_test(runs: list[float], baseline: list[float]) -> float | None:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # runs may all agree
        p_value = float(ttest_ind(runs, baseline).pvalue)
    return None if np.isnan(p_value) else p_value
