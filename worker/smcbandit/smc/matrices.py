"""Compiled algebra for matrices that are mostly too small to be worth a call to LAPACK."""

import math

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.smc.compiled import indices, kernel


@kernel
def cholesky(matrix: Floats, root: Floats) -> None:
    """Fills the lower triangle. Unlike LAPACK's, it accepts a direction with no variance."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in indices(j):
                rest -= root[i, k] * root[j, k]
            if i == j:
                root[i, i] = math.sqrt(rest) if rest > 1e-13 * matrix[i, i] else 0.0
            else:
                root[i, j] = rest / root[j, j] if root[j, j] > 0.0 else 0.0


@kernel
def back_substitute(root: Floats, values: Floats) -> Floats:
    """The x for which root.T @ x = values. Noise comes out with the precision root @ root.T."""
    solved = values.copy()
    for i in range(len(root) - 1, -1, -1):
        scale, own = 1 / root[i, i] if root[i, i] else 0.0, solved[i]
        for column in indices(len(own)):
            own[column] *= scale
        for j in range(i):
            factor, other = root[i, j], solved[j]
            for column in indices(len(own)):
                other[column] -= factor * own[column]
    return solved


@kernel
def inverse_from(root: Floats) -> Floats:
    """Of the matrix whose Cholesky factor is `root`."""
    size = len(root)
    upper, inverse = back_substitute(root, np.eye(size)), np.empty((size, size))
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(np.uint64(i), np.uint64(size)):
                total += upper[i, k] * upper[j, k]
            inverse[i, j] = inverse[j, i] = total
    return inverse
