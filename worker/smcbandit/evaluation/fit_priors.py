"""Fits each class of headline a Beta, or a mixture of Betas, from past impressions and clicks."""

from collections import defaultdict

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaln, digamma, logsumexp, softmax

from smcbandit.arrays import Floats
from smcbandit.tables.names import read_groups
from smcbandit.tables.table import Table
from smcbandit.tables.totals import read_counts
from smcbandit.wire.priors import Component, Mixture

LEAST_ROWS = 5
UNNAMED_CLASS = "all"
_LOG_BOUNDS = np.log([1e-2, 1e7])


def read_history(table: Table) -> dict[str, Floats]:
    """Each class's (rows, 2): impressions, clicks."""
    group = "campaign" if "campaign" in table else "class"
    counts = read_counts(table, group, ["class", "arm", "text"], "clicks")
    names = read_groups(table, "class", "ignore", UNNAMED_CLASS)
    sql = f"SELECT {names.code}, {counts} FROM {table.rows} {names.join}"
    classes = defaultdict(list)
    for code, *own in table.space.run(f"{sql} ORDER BY {table.rows}.rowid").fetchall():
        classes[names.by_group[0][code]].append(own)
    for name, rows in classes.items():
        if len(rows) < LEAST_ROWS:
            raise ValueError(f"class {name!r} has {len(rows)} rows, and a fit needs {LEAST_ROWS}")
    return {name: np.array(rows, np.float64) for name, rows in classes.items()}


def fit_mixture(counts: Floats, most_components: int) -> Mixture:
    """By maximum beta-binomial likelihood, with the number of components chosen by BIC."""
    shown, clicks = counts.T
    fits = [_fit(clicks, shown - clicks, size) for size in range(1, most_components + 1)]
    _, best = min(fits, key=lambda fit: 2 * fit[0] + (3 * len(fit[1]) - 1) * np.log(len(counts)))
    return sorted((_no_surer_than(part, shown.sum()) for part in best), reverse=True)


def _fit(clicks: Floats, misses: Floats, size: int) -> tuple[float, Mixture]:
    def loss(parameters: Floats) -> tuple[float, Floats]:
        logits, log_alpha, log_beta = parameters.reshape(3, size, 1)
        alpha, beta, weight = np.exp(log_alpha), np.exp(log_beta), softmax(logits)
        joint = np.log(weight) + betaln(alpha + clicks, beta + misses) - betaln(alpha, beta)
        belongs = softmax(joint, axis=0)
        common = digamma(alpha + beta) - digamma(alpha + beta + clicks + misses)
        slopes = [
            belongs - weight,
            belongs * alpha * (digamma(alpha + clicks) - digamma(alpha) + common),
            belongs * beta * (digamma(beta + misses) - digamma(beta) + common),
        ]
        return -float(logsumexp(joint, axis=0).mean()), -np.mean(slopes, axis=2).ravel()

    rates = (clicks + 0.5) / (clicks + misses + 1)
    means = np.quantile(rates, (np.arange(size) + 0.5) / size)
    strengths = 2 * size / np.minimum(means, 1 - means)
    start = np.concatenate(
        [np.zeros(size), np.log(means * strengths), np.log((1 - means) * strengths)]
    )
    bounds = [(-8.0, 8.0)] * size + [tuple(_LOG_BOUNDS)] * (2 * size)
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-13)
    logits, log_alpha, log_beta = found.x.reshape(3, size)
    parts = np.column_stack([softmax(logits), np.exp(log_alpha), np.exp(log_beta)])
    return float(found.fun) * len(clicks), [Component(*part) for part in parts.tolist()]


def _no_surer_than(part: Component, impressions: float) -> Component:
    """Rates that look alike fit an endlessly narrow Beta, which no later count could overrule."""
    scale = min(1.0, part.weight * impressions / (part.alpha + part.beta))
    return Component(part.weight, max(scale * part.alpha, 1e-2), max(scale * part.beta, 1e-2))
