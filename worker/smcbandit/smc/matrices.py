"""Compiled algebra for matrices so small that a call to LAPACK would cost more than the work."""

import math

from smcbandit.arrays import Floats
from smcbandit.smc.compiled import kernel


@kernel
def cholesky(matrix: Floats, root: Floats) -> None:
    """Fills the lower triangle. Unlike LAPACK's, it accepts a direction with no variance."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if i == j:
                root[i, i] = math.sqrt(rest) if rest > 1e-13 * matrix[i, i] else 0.0
            else:
                root[i, j] = rest / root[j, j] if root[j, j] > 0.0 else 0.0


@kernel
def solve_in_place(root: Floats, values: Floats) -> None:
    """Turns each row v of `values` into x, where root @ root.T @ x = v."""
    size = len(root)
    for row in range(len(values)):
        for i in range(size):
            for k in range(i):
                values[row, i] -= root[i, k] * values[row, k]
            values[row, i] = values[row, i] / root[i, i] if root[i, i] else 0.0
        for i in range(size - 1, -1, -1):
            for k in range(i + 1, size):
                values[row, i] -= root[k, i] * values[row, k]
            values[row, i] = values[row, i] / root[i, i] if root[i, i] else 0.0
