"""Moves the shared block on in time, and has the arms lean on the new block in place of the old.

The matrices are too small to vectorise over. So here the particles are the last axis of each, and
every inner loop runs over them.
"""

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.smc.compiled import indices, inlined, kernel

# shared_mean, shared_covariance, offset, loading, residual: `gaussians.py` describes them
Blocks = tuple[Floats, Floats, Floats, Floats, Floats]


def move_shared(blocks: Blocks, transition: Floats, shift: Floats, noise: Floats) -> None:
    """shared = transition @ shared + shift + Normal(0, diag(noise)), in each particle, in place."""
    mean, covariance, offset, loading, residual = blocks
    matrices = mean[:, None], covariance, offset[:, None], loading, residual[:, None]
    given = (*matrices, transition, shift[:, None], noise[:, None])
    lanes = [each.transpose(1, 2, 0).copy() for each in given]
    for block, moved in zip(matrices, _move(*lanes), strict=True):
        block[:] = moved.transpose(2, 0, 1)


@kernel
def _move(
    mean: Floats,
    covariance: Floats,
    offset: Floats,
    loading: Floats,
    residual: Floats,
    transition: Floats,
    shift: Floats,
    noise: Floats,
) -> Blocks:
    """A vector is a matrix of one row."""
    new_mean = shift + _product(mean, transition, True)
    recall = _product(covariance, transition, True)
    new_covariance = _product(transition, recall, False)
    for i in range(len(covariance)):
        for p in indices(mean.shape[2]):
            new_covariance[i, i, p] += noise[0, i, p]
        for j in range(i):
            for p in indices(mean.shape[2]):
                new_covariance[j, i, p] = new_covariance[i, j, p]
    _divide(recall, new_covariance)

    # old block = unrecalled + recall @ new block + doubt, which goes into the arms' own variance.
    unrecalled = mean - _product(new_mean, recall, True)
    new_loading = _product(loading, recall, False)
    # Joseph's form keeps that doubt positive despite rounding.
    missed = _product(new_loading, transition, False) - loading
    spread, new_residual = _product(missed, covariance, False), residual.copy()
    for arm in range(len(loading)):
        for i in range(len(covariance)):
            for p in indices(mean.shape[2]):
                from_noise = new_loading[arm, i, p] ** 2 * noise[0, i, p]
                new_residual[0, arm, p] += spread[arm, i, p] * missed[arm, i, p] + from_noise
    new_offset = offset + _product(unrecalled, loading, True)
    return new_mean, new_covariance, new_offset, new_loading, new_residual


@kernel
def _product(left: Floats, right: Floats, is_transposed: bool) -> Floats:
    """left @ right, or left @ right.T."""
    product = np.zeros((len(left), right.shape[0 if is_transposed else 1], left.shape[2]))
    for i in range(len(product)):
        for j in range(product.shape[1]):
            for k in range(left.shape[1]):
                row, column = (j, k) if is_transposed else (k, j)
                for p in indices(left.shape[2]):
                    product[i, j, p] += left[i, k, p] * right[row, column, p]
    return product


@kernel
def _divide(values: Floats, matrix: Floats) -> None:
    """values = values @ inverse(matrix), by elimination. A direction with no variance gives 0."""
    (size, _, count), work = matrix.shape, matrix.copy()
    factor = np.empty(count)
    for pivot in range(size):
        for p in indices(count):
            is_real = work[pivot, pivot, p] > 1e-13 * matrix[pivot, pivot, p]
            factor[p] = 1.0 / work[pivot, pivot, p] if is_real else 0.0
        for part in (values, work):
            for row in range(size):
                for p in indices(count):
                    part[row, pivot, p] *= factor[p]
        for column in range(size):
            for p in indices(count):
                factor[p] = work[pivot, column, p] * (column != pivot)
            _subtract(values, column, pivot, factor)
            _subtract(work, column, pivot, factor)


@inlined
def _subtract(matrix: Floats, column: int, pivot: int, factor: Floats) -> None:
    for row in range(len(matrix)):
        for p in indices(len(factor)):
            matrix[row, column, p] -= factor[p] * matrix[row, pivot, p]
