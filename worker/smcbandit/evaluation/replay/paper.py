"""The paper's Table 1, which sets each policy's rate beside random's."""

import warnings

import numpy as np
from scipy.stats import ttest_ind

from smcbandit.evaluation.replay.estimates import WEIGHTED
from smcbandit.evaluation.replay.evaluate import Evaluation
from smcbandit.evaluation.replay.units import Measure

NOTE = (
    "The t-test is the paper's. It measures only a policy's own randomness on this one log, so "
    "more runs make it smaller without adding evidence."
)


def rates_by_run(evaluation: Evaluation, policy: str) -> list[float]:
    earned, weight = sum(each.walks[policy].by_run for each in evaluation.campaigns).T  # type: ignore[union-attr]
    rates: list[float] = (earned / np.where(weight, weight, 1)).tolist()
    return rates


def t_test(evaluation: Evaluation, policy: str) -> float | None:
    runs = (rates_by_run(evaluation, name) for name in (policy, "random"))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # runs may all agree
        p_value = float(ttest_ind(*runs).pvalue)
    return None if np.isnan(p_value) or policy == "random" else p_value


def paper_table(evaluation: Evaluation, measure: Measure, is_uniform: bool) -> list[list[str]]:
    last = "t-test p" if is_uniform else "plain IPS"
    rows = [["policy", measure.name, "95% interval", "vs random", "effective rows", last]]
    combined = evaluation.combined()
    base = combined["random"].self_normalised().value
    for name, evidence in combined.items():
        rate, p_value = evidence.self_normalised(), t_test(evaluation, name)
        tested = "" if p_value is None else f"{p_value:.2g}"
        rows.append(
            [
                name,
                measure.show(rate.value),
                f"{measure.show(rate.low)} to {measure.show(rate.high)}" * (rate.high < np.inf),
                f"{rate.value / base - 1:+.1%}" if base and name != "random" else "",
                f"{evidence.effective_rows:,.0f}",
                tested if is_uniform else measure.show(evidence.mean(WEIGHTED)),
            ]
        )
    return rows
