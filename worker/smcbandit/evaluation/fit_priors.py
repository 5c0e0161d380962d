"""Fits each class of headline a Beta, or a mixture of Betas, from past impressions and clicks."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaln, digamma, logsumexp, softmax

from smcbandit.arrays import Floats
from smcbandit.evaluation import cells
from smcbandit.evaluation.tabular import Column, read_rows
from smcbandit.wire.priors import Component, Mixture

LEAST_ROWS = 5
UNNAMED_CLASS = "all"
_LOG_BOUNDS = np.log([1e-2, 1e7])


def read_history(path: Path, columns: Mapping[str, Column]) -> dict[str, Floats]:
    """Each class's (rows, 2): impressions, clicks. Rows with no impressions say nothing."""
    classes = defaultdict(list)
    spellings: dict[str, str] = {}
    total = 0
    for count, row in enumerate(read_rows(path, columns), start=1):
        shown, clicks = row.read("impressions", cells.count), row.read("clicks", cells.count)
        if clicks > shown:
            raise ValueError(f"{row.place}: {clicks} clicks are more than {shown} impressions")
        if count > LEAST_ROWS and shown == total > 0:
            raise ValueError(f"{row.place} is the total of the rows above it; remove it")
        name = row.read("class", cells.name) if "class" in row.cells else UNNAMED_CLASS
        if shown:
            classes[spellings.setdefault(name.casefold(), name)].append((shown, clicks))
        total += shown
    if not classes:
        raise ValueError(f"{path} has no impressions")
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
