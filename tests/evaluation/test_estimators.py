"""Replay on simulated logs, where each policy's true value is known."""

import csv

import numpy as np
import pytest

from benchmarks.replay import no_gain
from benchmarks.replay.no_gain import log_of, unstated, verdicts
from smcbandit.evaluation.jobs import run_here
from smcbandit.evaluation.policies import Policy, Problem
from smcbandit.evaluation.replay import estimates, paper, totals, walk
from smcbandit.evaluation.replay.estimates import BLOCKS, ROBUST, WEIGHTED, Evidence, terms_of
from smcbandit.evaluation.replay.evaluate import POLICIES, Request, evaluate_logs
from smcbandit.evaluation.replay.lifetimes import Lifetimes
from smcbandit.evaluation.replay.log import Delays, Log, NotSupportedError, record_type
from smcbandit.evaluation.replay.serving import Serving, Visits
from smcbandit.evaluation.replay.walk import Entrant
from smcbandit.serving.rows import Rows

pytestmark = pytest.mark.slow

RATES = np.array([[0.02, 0.05, 0.12], [0.10, 0.04, 0.03]])  # by device and arm
TARGET = np.array([[0.1, 0.1, 0.8], [0.6, 0.4, 0.0]])
UNIFORM = np.full((2, 3), 1 / 3)
SKEWED = np.array([[0.7, 0.2, 0.1], [0.15, 0.25, 0.6]])
TRUE_VALUE = (RATES * TARGET).sum(axis=1).mean()


class Target(Policy):
    def probabilities(self, rows, eligible):
        shares = (rows.dense(3)[:, 1:] @ TARGET + 1e-12) * eligible
        return shares / shares.sum(axis=1, keepdims=True)


def simulated_log(seed, serving, rows=4000, rates=RATES):
    rng = np.random.default_rng(seed)
    devices = rng.integers(2, size=rows)
    by_row = (
        serving[devices] if serving.ndim == 2 else serving[2 * np.arange(rows) // rows, devices]
    )
    plain = log_of(rng, by_row, 0.0)
    records = np.zeros(rows, record_type(0, 1, 0))
    for name in ("time_ms", "arm", "propensity"):
        records[name] = plain.records[name]
    records["levels"][:, 0] = devices
    records["reward"] = records["is_clicked"] = rng.random(rows) < rates[devices, records["arm"]]
    return Log(plain.name, list("abc"), records, {"device": 2})


def evaluated(log, policy=Entrant(Target), method="dr", batch=1000, runs=1, **others):  # noqa: B008
    return evaluate_logs([log], Request(others | {"tried": policy}, run_here, method, batch, runs))


def evidence(log, **options):
    return evaluated(log, **options).combined()["tried"]


def coverage(serving, method, logs=200):
    """Of the interval of the gain, and of the self-normalised rate."""
    gain = TRUE_VALUE / (RATES * serving).sum(axis=1).mean() - 1
    found = [evidence(simulated_log(seed, serving), method=method) for seed in range(logs)]
    gains, rates = np.array([(each.gain(), each.self_normalised()) for each in found]).swapaxes(
        0, 1
    )
    pairs = (gains, gain), (rates, TRUE_VALUE)
    return [np.mean((own[:, 1] <= truth) & (truth <= own[:, 2])) for own, truth in pairs]


@pytest.mark.parametrize(("serving", "method"), [(UNIFORM, "uniform"), (SKEWED, "dr")])
def test_the_intervals_hold_a_known_value_nineteen_times_in_twenty(serving, method):
    assert all(0.93 <= share <= 0.995 for share in coverage(serving, method))


def test_ignoring_the_propensities_is_caught(monkeypatch):
    weigh = walk._Walker._weigh
    monkeypatch.setattr(walk._Walker, "_weigh", lambda self, own, _: weigh(self, own, 1 / 3))
    monkeypatch.setattr(Evidence, "verdict", lambda *_: "cannot tell")
    assert max(coverage(SKEWED, "dr", logs=20)) < 0.5


@pytest.mark.parametrize(
    ("name", "from_obp"),
    [
        ("random", (0.004693244212098581, 0.004700536643604076, 0.004631005417475728)),
        ("bts", (0.002884826628288319, 0.003104579474436244, 0.0032973493152104595)),
    ],
)
def test_the_estimators_agree_with_the_open_bandit_pipeline(data_folder, name, from_obp):
    """The figures are IPS, its self-normalised form and the doubly robust estimate, as obp 0.5.7
    gives them for this policy and these forecasts."""
    with (data_folder / "open-bandit" / f"{name}-men.csv").open() as file:
        names = "item_id", "position", "click", "propensity_score"
        columns = np.array([[float(row[k]) for k in names] for row in csv.DictReader(file)]).T
    arms, slots, everyone = columns[0].astype(int), columns[1].astype(int) - 1, np.arange(34)
    shares = 1.0 + (everyone + slots[:, None]) % 5
    shares, forecasts = shares / shares.sum(axis=1, keepdims=True), 0.002 * (1 + everyone % 4)
    weights = shares[np.arange(len(arms)), arms] / columns[3]
    terms = terms_of(columns[2], weights, forecasts[arms], shares @ forecasts)
    found = Evidence.of_rows(len(arms), terms.T @ terms, terms.reshape(BLOCKS, -1, 4).sum(1), 0)
    ours = found.mean(WEIGHTED), found.self_normalised().value, found.mean(ROBUST)
    assert ours == pytest.approx(from_obp, rel=1e-12)


def test_the_robust_estimate_is_sharper_where_clicks_are_common():
    found = [evidence(simulated_log(n, SKEWED, rates=RATES + 0.6), batch=400) for n in range(40)]
    robust, weighted = np.array([(own.mean(ROBUST), own.mean(WEIGHTED)) for own in found]).T
    assert robust.mean() == pytest.approx(TRUE_VALUE + 0.6, abs=0.008)
    assert robust.std() < 0.7 * weighted.std()


def served_by(policy, rng, rates, rows, batch):
    """The log that a policy writes, and its true CTR."""
    logs, everyone = [], np.ones((1, len(rates)), bool)
    for _ in range(rows // batch):
        shares = policy.probabilities(Rows.blank(1), everyone)
        records = log_of(rng, np.tile(shares, (batch, 1)), 0.0).records
        records["reward"] = records["is_clicked"] = rng.random(batch) < rates[records["arm"]]
        counts = np.column_stack([np.ones(batch), records["reward"]])
        policy.learn(0, records["arm"].astype(np.int64), Rows.blank(batch), counts)
        logs.append(records)
    records = np.concatenate(logs)
    return Log(f"{rng.integers(10**9)}", list("abc"), records), rates[records["arm"]].mean()


def test_algorithm_3_gives_a_learning_policy_the_value_that_it_has_online():
    beta, problem = POLICIES["beta"], Problem(list("abc"), {}, 1)
    rngs = np.random.default_rng(1).spawn(30)
    online = [served_by(beta.make(problem, n), rngs[n], RATES[0], 600, 20)[1] for n in range(30)]
    logs = [simulated_log(seed, UNIFORM, 1800, RATES[[0, 0]]) for seed in range(30)]
    replayed = [evidence(log, policy=beta, method="uniform", batch=60) for log in logs]
    assert np.mean([each.mean(ROBUST) for each in replayed]) == pytest.approx(
        np.mean(online), abs=0.007
    )
    assert np.mean(online) > RATES[0].mean() + 0.03


def test_a_policy_gets_none_of_the_logs_exploration_for_nothing():
    """Greedy is often stuck on a poor arm. With every row to learn from, it would never be."""
    greedy, problem = POLICIES["greedy-0.01"], Problem(list("abc"), {}, 1)
    rngs, true_values = np.random.default_rng(2).spawn(30), {"dr": [], "ips": []}
    online = [served_by(greedy.make(problem, n), rngs[n], RATES[0], 600, 20)[1] for n in range(30)]
    for seed in range(30):
        log = simulated_log(seed, UNIFORM, 600, RATES[[0, 0]])
        log.levels, log.records = {}, log_of(rngs[seed], np.ones((600, 3)), 0.0).records
        hits = rngs[seed].random(600) < RATES[0, log.records["arm"]]
        log.records["reward"] = log.records["is_clicked"] = hits
        for method, values in true_values.items():
            [campaign] = evaluated(log, greedy, method, batch=20).campaigns
            values.append(campaign.walks["tried"].course.chosen.sum(axis=0) @ RATES[0] / 600)
    assert np.mean(true_values["dr"]) < np.mean(online) + 0.004 < np.mean(true_values["ips"])


def test_a_policy_learns_nothing_before_it_has_happened():
    log, adaptive = simulated_log(1, UNIFORM, 8000), POLICIES["adaptive"]
    assert evidence(log, policy=adaptive, batch=400).verdict() == "better"
    log.delays = Delays(click_ms=8000 * 5000)
    assert evidence(log, policy=adaptive, batch=400).gain().value == pytest.approx(0, abs=0.02)


def test_a_verdict_needs_evidence_which_the_t_test_does_not():
    assert evidence(simulated_log(1, UNIFORM, rows=20_000)).verdict() == "better"
    assert evidence(simulated_log(1, UNIFORM, rows=300)).verdict() == "too few clicks"
    equal = [simulated_log(seed, UNIFORM, rates=np.full((2, 3), 0.05)) for seed in range(20)]
    found = [evaluated(log, method="uniform", runs=40, random=POLICIES["random"]) for log in equal]
    assert np.mean([each.combined()["tried"].verdict() == "cannot tell" for each in found]) >= 0.85
    assert np.mean([paper.t_test(each, "tried") < 0.05 for each in found]) > 0.4


def claims(kind, seeds):
    return sum("better" in verdicts(kind, seed, batch=1000, runs=1) for seed in range(seeds))


def test_logs_with_no_gain_are_seldom_called_better():
    counts = {kind: claims(kind, 12) for kind in no_gain.FAMILY}
    assert sum(counts.values()) <= 0.05 * 12 * len(counts), counts
    assert max(counts.values()) <= 2, counts


def test_overlooking_who_was_eligible_is_caught(monkeypatch):
    kind = "Targeting that is not listed"
    monkeypatch.setattr(Evidence, "coverage", 1.0)
    monkeypatch.setattr(Serving, "visits", all_eligible)
    assert claims(kind, 6) == 0  # the weighted estimate still holds the interval down
    monkeypatch.setattr(Evidence, "gain", lambda own, tail: self_normalised_gain(own))
    assert claims(kind, 6) >= 4


def all_eligible(serving, start, records):
    return Visits(np.ones((len(records), 3), bool), records["propensity"])


def self_normalised_gain(own):
    return [each / own.mean(estimates.LOGGED) - 1 for each in own.self_normalised()]


def test_taking_totals_for_independent_clicks_is_caught(monkeypatch):
    monkeypatch.setattr(totals, "MOST_DISPERSION", 1.0)
    assert sum("better" in verdicts("Totals of 20, in clumps of four", n) for n in range(4)) >= 1


def test_an_arm_is_live_from_its_first_row_to_its_last_but_for_pauses():
    log = no_gain.passing(np.random.default_rng(1))
    live = np.vstack([Lifetimes.of(log).live(n, n + 100) for n in range(0, 20_000, 100)])
    changes = [np.flatnonzero(np.diff(own, prepend=False, append=False)) for own in live.T]
    expected = [0, 12_000, 16_000, 20_000], [0, 20_000], [10_000, 20_000]
    for found, edges in zip(changes, expected, strict=True):
        assert found == pytest.approx(edges, abs=15)


def test_lifetimes_do_not_depend_on_how_a_log_is_cut_up(monkeypatch):
    log = no_gain.passing(np.random.default_rng(2))
    whole = Lifetimes.of(log).live(0, 20_000)
    monkeypatch.setattr("smcbandit.evaluation.replay.log._MOST_ROWS", 37)
    assert (Lifetimes.of(log).live(0, 20_000) == whole).all()


@pytest.mark.parametrize(
    ("serving", "why"),
    [
        (np.array([[0.44, 0.28, 0.28]] * 2), "overall, arm 'a' has 129"),
        (np.array([[0.5, 1 / 3, 1 / 6], [1 / 6, 1 / 3, 0.5]]), "for some values of 'device'"),
        (np.array([[[0.6, 1 / 3, 0.07]] * 2, [[0.07, 1 / 3, 0.6]] * 2]), "at some times"),
    ],
)
def test_a_log_that_is_not_uniform_is_not_replayed_as_if_it_were(serving, why):
    with pytest.raises(NotSupportedError, match=f"not served uniformly: {why}"):
        Serving(unstated(simulated_log(1, serving, 8000)))
    log = simulated_log(1, serving, 8000)
    with pytest.raises(ValueError, match="not served uniformly"):
        evaluated(log, method="uniform")
    assert evaluated(log, method=None).campaigns[0].plan.method == "ips"
    log.records["propensity"] = 1 / 3
    with pytest.raises(NotSupportedError, match=f"propensities are wrong: {why}"):
        Serving(log)


def test_uniform_logs_of_any_size_pass():
    logs = [unstated(simulated_log(seed, UNIFORM, 12 + seed**2)) for seed in range(200)]
    assert all(Serving(log).is_uniform for log in logs)


def test_an_arm_that_some_visits_could_not_have_is_named():
    rng = np.random.default_rng(1)
    with pytest.raises(ValueError, match=r"next to no chance of 'arm 2'.*--eligible"):
        evaluated(no_gain.targeted(rng, is_listed=False), POLICIES["adaptive"])
    listed = evidence(no_gain.targeted(rng, is_listed=True), policy=POLICIES["adaptive"])
    assert listed.mean(ROBUST) == pytest.approx(0.06, abs=0.006)


def test_a_log_with_no_randomness_is_refused():
    log = simulated_log(1, np.array([[1.0, 0, 0], [0, 1.0, 0]]))
    with pytest.raises(ValueError, match="not chosen at random"):
        evaluated(log)
