"""Inverse Cholesky factors.

LAPACK would do, but its threads spin after each call and slow the pass that follows, and its bits
can depend on their number.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastgmm.kernels import cpu
from fastgmm.kernels.compilation import Reals, kernel
from fastgmm.kernels.driver import ROW_IN, Program
from fastgmm.kernels.vector import copy, fma, load, store, zeros

# A pivot this small, relative to its diagonal entry, is rounding noise.
_LEAST_PIVOT = 1e-14
_DOUBLE = np.dtype(np.float64)


def inverse_factors(matrices: np.ndarray, n_threads: int) -> np.ndarray:
    """Lower triangular F with F A F' = I for each A in (k, d, d); F[0, 0] is NaN if none exists."""
    k, d, _ = matrices.shape
    matrices, factors = np.ascontiguousarray(matrices, _DOUBLE), np.zeros((k, d, d))
    half = cpu.round_up(d, cpu.wide(_DOUBLE))
    pitch = 2 * half + cpu.lanes(_DOUBLE)
    program = Program(tile=1, work=d * d * (d + 256))
    table = program.scratch(8 * pitch * cpu.round_up(d, cpu.GROUP))
    program.add(_eliminate(_DOUBLE), *ROW_IN[:2], d, table, half, pitch)
    program.run([matrices, factors], n_threads)
    return factors


@kernel
def _eliminate(real: np.dtype) -> Callable[..., None]:
    """Reduce the table [A | I] to [L' | inverse of L], where A = L L'.

    Row i becomes (row i - sum over p < i of table[p, i] row p) / sqrt(pivot). The terms from
    earlier groups of rows, which are nearly all, are taken for a whole group at once.
    """
    L, W, G = cpu.lanes(real), cpu.panel(real), cpu.GROUP

    def body(matrix: Reals, factor: Reals, d: int, table: Reals, half: int, pitch: int) -> None:
        for top in range(0, d, G):
            group, stop = table + top * pitch, min(top + G, d)
            left, right = top & -W, half + stop
            for j in range(0, 2 * half, L):
                store(group + j, zeros(table, G, L), pitch)
            for i in range(top, stop):
                copy(matrix + (i * d + i), table + (i * pitch + i), d - i)
                table[i * pitch + half + i] = 1.0
            for j in range(left, right, W):
                total = zeros(table, G, W)
                for p in range(max(0, j - half), top):
                    row = table + p * pitch
                    total = fma(load(row + top, G, 1, 1), load(row + j, 1, W, 0), total)
                store(group + j, load(group + j, G, W, pitch) - total, pitch)
            for i in range(top, stop):
                row = table + i * pitch
                if not row[i] > _LEAST_PIVOT * matrix[i * d + i]:
                    factor[0] = np.nan
                    return
                scale = 1.0 / math.sqrt(row[i])
                for j in range(top & -L, right, L):
                    store(row + j, load(row + j, 1, L, 0) * scale, 0)
                for later in range(i + 1, stop):
                    other, multiple = table + later * pitch, -row[later]
                    for j in range(top & -L, right, L):
                        store(
                            other + j,
                            fma(load(row + j, 1, L, 0), multiple, load(other + j, 1, L, 0)),
                            0,
                        )
                copy(row + half, factor + i * d, i + 1)

    return body
