"""Splits the dense adaptive filter of formats 1 and 2 into the arms' filter and context effects.

Each of its particles had one Gaussian over every coefficient. Its shared block was the anchor, the
daily cycle's two amplitudes, and then the columns. Every effect keeps its mean, and the evidence on
it is what is left of its precision without the prior's.
"""

import numpy as np
from msgspec.structs import asdict
from scipy.special import ndtri, softmax

from smcbandit.arrays import Floats, Ints
from smcbandit.checkpoint import format2 as old
from smcbandit.checkpoint import format3 as new
from smcbandit.checkpoint.format2 import LogNormal

# The released values, and those that the split model began with for what is new to it.
_PRIOR = new.AdaptivePrior(
    level_mean=-4.0,
    level_sd=2.0,
    shared_context_drift=0.1,
    cycle_sd=0.2,
    cycle_memory_days=60.0,
    jump_sd=0.5,
    level_jump_sd=1.5,
    context_jump=(1.0, 20.0),
    wear_means=(0.0, -0.03),
    wear_sds=(0.1, 0.14),
    screens_surges=True,
    arm_spread=LogNormal(0.25, 0.7),
    shared_context_spread=LogNormal(0.35, 0.7),
    context_spread=LogNormal(0.06, 1.3),
    arm_drift=LogNormal(0.06, 1.3),
    level_drift=LogNormal(0.05, 1.7),
    jump_rate=LogNormal(1 / 60, 1.4),
    excess_dispersion=LogNormal(0.1, 2.0),
    wander_days=100.0,
    wander_lives=4.0,
    dispersion_rounds=200.0,
)
_SHARED_CONTEXT_SD = 0.5
_LEVEL, _RIDGE = 3, 0.1


def factorise(model: old.AdaptiveFilter, encoder: old.Encoder) -> new.AdaptiveModel:
    weights, hyper, dense = softmax(model.log_weights), model.hyper, model.gaussians
    num_particles, num_arms, num_columns = dense.offset.shape
    spreads = [
        prior.median * np.exp(prior.log_sd * scores)
        for prior, scores in zip(
            (_PRIOR.arm_spread, _PRIOR.context_spread), hyper.spread_scores.T, strict=True
        )
    ]
    variances = np.tile(spreads[1][:, None, None] ** 2, (1, num_arms, num_columns))
    variances[:, :, 0] = spreads[0][:, None] ** 2 + hyper.jump_variance
    precisions = np.linalg.inv(dense.residual) - np.eye(num_columns) / variances[..., None]
    own = dense.offset + np.einsum("pacs,ps->pac", dense.loading, dense.shared_mean)
    means = np.tensordot(weights, own + dense.shared_mean[:, None, _LEVEL:], 1).T
    means[0] = 0.0
    spread = float(weights @ spreads[1] ** 2) ** 0.5
    contexts = _contexts(means, np.tensordot(weights, precisions, 1), spread, encoder)

    typical = _typical_rows(contexts)
    dispersion = ndtri((np.arange(num_particles) * 0.618034 + 0.5) % 1)  # spread evenly
    arms = new.ArmFilter(
        model.rng,
        new.Hyperparameters(
            **asdict(hyper)
            | {
                "spread_scores": hyper.spread_scores[:, 0].copy(),
                "rate_scores": np.column_stack([hyper.rate_scores, dispersion]),
            },
            prior=_PRIOR,
            new_jumps=np.zeros((num_particles, num_arms)),
            rounds=model.steps,
        ),
        _intercepts(dense, typical, (typical * means.T).sum(axis=1)),
        model.log_weights,
        new.Pool(np.zeros((num_arms, 3)), np.zeros((num_arms, num_particles, 3))),
        new.Wear(np.zeros((num_arms, 2))),
        model.round,
        model.quiet_days,
        model.horizon.fading,
        model.resamples,
    )
    surges = new.Surges(np.zeros((num_arms, 3, 3)), np.zeros((num_arms, 3)))
    return new.AdaptiveModel(arms, contexts, surges, np.zeros(num_arms), model.steps)


def _typical_rows(contexts: new.ContextEffects) -> Floats:
    """(arms, columns): the mean row of each arm's evidence, or of the others' if it has little."""
    totals = contexts.totals[:, 1]
    rows = contexts.evidence[1:, 1] / (totals[contexts.groups[1:]] + _RIDGE)
    gained = totals.max(axis=0, initial=0.0) * _PRIOR.arm_spread.median**2
    trust = gained / (1 + gained)
    common = (rows @ trust / (trust.sum() + (_PRIOR.arm_spread.median / _PRIOR.level_sd) ** 2))[
        :, None
    ]
    return np.vstack([np.ones(len(trust)), common + trust * (rows - common)]).T


def _intercepts(dense: old.Gaussians, typical: Floats, of_contexts: Floats) -> old.Gaussians:
    """Each arm's logit in its `typical` row, less the mean effect of that row's context."""
    (num_particles, size), num_arms = dense.shared_mean.shape, len(typical)
    kept = np.eye(_LEVEL + 1, size)
    kept[_LEVEL, _LEVEL:] = typical.mean(axis=0) if num_arms else kept[_LEVEL, _LEVEL:]
    common = of_contexts.mean() if num_arms else 0.0
    leaning = np.einsum("ac,pacs->pas", typical, dense.loading)
    leaning[:, :, _LEVEL:] += typical - kept[_LEVEL, _LEVEL:]

    mean = dense.shared_mean @ kept.T - common * np.eye(_LEVEL + 1)[_LEVEL]
    covariance, across = kept @ dense.shared_covariance @ kept.T, leaning @ dense.shared_covariance
    loading = across @ kept.T @ np.linalg.pinv(covariance, hermitian=True)
    own = np.einsum("ac,pac->pa", typical, dense.offset) + common - of_contexts
    own += np.einsum("pas,ps->pa", leaning, dense.shared_mean)
    unexplained = (across * (leaning - loading @ kept)).sum(axis=2).clip(min=0.0)

    worn = np.zeros((num_particles, _LEVEL + 3, _LEVEL + 3))
    worn[:, :-2, :-2], worn[:, -2:, -2:] = covariance, np.diag(np.square(_PRIOR.wear_sds))
    return old.Gaussians(
        np.column_stack([mean, np.tile(_PRIOR.wear_means, (num_particles, 1))]),
        worn,
        own - np.einsum("pas,ps->pa", loading, mean),
        np.pad(loading, ((0, 0), (0, 0), (0, 2))),
        np.einsum("ac,pacd,ad->pa", typical, dense.residual, typical) + unexplained,
    )


def _contexts(
    means: Floats, precisions: Floats, spread: float, encoder: old.Encoder
) -> new.ContextEffects:
    """`means` is (columns, arms), of whole effects. `precisions` is (arms, columns, columns)."""
    num_columns, num_arms = means.shape
    features, groups = _groups(encoder)
    squares = np.einsum("acc->ca", precisions).clip(min=1e-9)
    # Drift leaves a precision that no counts could quite have given.
    most = np.minimum(np.sqrt(squares * squares[0]), 4 * squares)
    weights = precisions[:, 0].T.clip(-most, most)
    shared = means.sum(axis=1) / (num_arms + (spread / _SHARED_CONTEXT_SD) ** 2)
    own = means - shared[:, None]
    # With these shifts, the means are where the evidence and the prior balance.
    evidence = np.stack([squares, weights, squares * means + own / spread**2], axis=1)
    evidence[0] = 0.0
    totals = np.zeros((len(features), 3, num_arms))
    roots = np.zeros((len(features), num_arms, num_arms))
    for group in range(len(features)):
        columns = 1 + np.flatnonzero(groups[1:] == group)
        square, weight, _ = evidence[columns].transpose(1, 0, 2)
        totals[group, 1] = np.maximum(squares[0], (weight**2 / square).sum(axis=0))
        totals[group, 2] = (weight * means[columns]).sum(axis=0)
        roots[group] = _root(square, weight, totals[group, 1], spread)
    return new.ContextEffects(
        _PRIOR,
        features,
        groups,
        num_columns,
        evidence,
        totals,
        np.column_stack([shared, own]),
        np.tile([_SHARED_CONTEXT_SD, spread], (len(features), 1)),
        roots,
        drifted=np.zeros((num_arms, 2)),
        waiting=[],
        waiting_clicks=0.0,
    )


def _root(squares: Floats, weights: Floats, totals: Floats, spread: float) -> Floats:
    """Of the precision of one group's intercepts, with its effects integrated out."""
    kept = 1 / (1 + squares * spread**2)
    leaning, variances = kept * weights, 1 / (_SHARED_CONTEXT_SD**-2 + (kept * squares).sum(axis=1))
    diagonal = totals + _RIDGE - spread**2 * (leaning * weights).sum(axis=0)
    return np.linalg.cholesky(np.diag(diagonal) - leaning.T * variances @ leaning)


def _groups(encoder: old.Encoder) -> tuple[list[str], Ints]:
    """Each group's feature, and each column's group. Only the levels of a feature share one."""
    members = [(name, list(own.values())) for name, own in encoder.levels.items() if own]
    members += [(name, [own.column]) for name, own in encoder.numerics.items()]
    for name, own in encoder.times.items():
        are_levels = own.kind == "day_of_week"
        members += [(name, own.columns)] if are_levels else [(name, [each]) for each in own.columns]
    groups = np.zeros(encoder.num_columns, np.int64)
    for group, (_, columns) in enumerate(members):
        groups[columns] = group
    return [name for name, _ in members], groups
