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
_PANEL = 32  # rows that are brought up to date together, so that earlier rows are read once for all
_TABLE_BYTES = 4 << 20  # for the matrices in hand, unless one for each thread needs more
_CALL_WORK = 2_000_000_000  # multiply-adds between two chances for Python to see Ctrl-C


def inverse_factors(matrices: np.ndarray, n_threads: int) -> np.ndarray:
    """Lower triangular F with F A F' = I for each A in (k, d, d); F[0, 0] is NaN if none exists."""
    k, d, _ = matrices.shape
    matrices, factors = np.ascontiguousarray(matrices, _DOUBLE), np.zeros((k, d, d))
    half = cpu.round_up(d, cpu.wide(_DOUBLE))
    pitch = 2 * half + cpu.lanes(_DOUBLE)
    size = pitch * cpu.round_up(d, cpu.GROUP)
    memory = np.empty(min(k, max(n_threads, _TABLE_BYTES // (8 * size))) * size + 8)
    tables = memory[-memory.ctypes.data % 64 // 8 :][: len(memory) - 8].reshape(-1, size)
    stride = cpu.round_up(1 + _CALL_WORK // (d * d), _PANEL)
    program = Program(tile=1, work=d * min(d, stride) * (d + 256))
    call = program.add()
    for c in range(0, k, len(tables)):
        batch = slice(c, c + len(tables))
        for first in range(0, d, stride):
            program.replace(
                call, _eliminate(_DOUBLE), *ROW_IN, d, half, pitch, first, min(first + stride, d)
            )
            program.run([matrices[batch], factors[batch], tables], n_threads)
    return factors


@kernel
def _eliminate(real: np.dtype) -> Callable[..., None]:
    """Reduce rows first to last of the table [A | I] to [L' | inverse of L], where A = L L'.

    Row i becomes (row i - sum over p < i of table[p, i] row p) / sqrt(pivot).
    """
    L, W, G = cpu.lanes(real), cpu.panel(real), cpu.GROUP

    def body(
        matrix: Reals,
        factor: Reals,
        table: Reals,
        d: int,
        half: int,
        pitch: int,
        first: int,
        last: int,
    ) -> None:
        if math.isnan(factor[0]):
            return
        for top in range(first, last, G):
            panel, stop = top & -_PANEL, min(top + G, d)
            if top == panel:
                for i in range(top, min(top + _PANEL, (d + G - 1) & -G)):
                    for j in range(0, 2 * half, L):
                        store(table + (i * pitch + j), zeros(table, 1, L), 0)
                    if i < d:
                        copy(matrix + (i * d + i), table + (i * pitch + i), d - i)
                        table[i * pitch + half + i] = 1.0
            # A panel's first group takes the earlier panels for all; the others, their own panel.
            end, since = (min(top + _PANEL, d), 0) if top == panel else (stop, panel)
            for j in range(top & -W, half + top, W):
                for i in range(top, end, G):
                    total, target = zeros(table, G, W), table + (i * pitch + j)
                    for p in range(max(since, j - half), top):
                        row = table + p * pitch
                        total = fma(load(row + i, G, 1, 1), load(row + j, 1, W, 0), total)
                    store(target, load(target, G, W, pitch) - total, pitch)
            for i in range(top, stop):
                row = table + i * pitch
                if not row[i] > _LEAST_PIVOT * matrix[i * d + i]:
                    factor[0] = np.nan
                    return
                scale = 1.0 / math.sqrt(row[i])
                for j in range(top & -L, half + stop, L):
                    store(row + j, load(row + j, 1, L, 0) * scale, 0)
                for later in range(i + 1, stop):
                    other, multiple = table + later * pitch, -row[later]
                    for j in range(top & -L, half + stop, L):
                        store(
                            other + j,
                            fma(load(row + j, 1, L, 0), multiple, load(other + j, 1, L, 0)),
                            0,
                        )
                copy(row + half, factor + i * d, i + 1)

    return body
