"""From uniform and standard normal numbers to rows of a mixture."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastgmm.kernels.calls import invoke
from fastgmm.kernels.compilation import Doubles, Integers, kernel


@kernel
def draw(real: np.dtype) -> Callable[..., None]:
    """labels[i] is the first c with marks[i] < ends[c], and X[i] = means[c] + scales[c] * L[c] z.

    `sizes` are n, d, k, the padded d, the length of `ends` (a power of 2), the pitch of `noise` and
    `coloured`, and the step between `roots`. z is a column of `noise`. Each component takes a run
    of them, so that `triangular`, which multiplies by the roots L, works on whole vectors. If that
    is 0, L is the identity. `starts` has room for k + 1 numbers, and `zero` is d zeros.
    """

    def body(
        sizes: Integers,
        marks: Doubles,
        ends: Doubles,
        noise: Doubles,
        coloured: Doubles,
        triangular: int,
        roots: Doubles,
        zero: Doubles,
        scales: Doubles,
        means: Doubles,
        starts: Integers,
        labels: Integers,
        X: Doubles,
    ) -> None:
        n, d, k, padded, pitch, one = sizes[0], sizes[1], sizes[2], sizes[3], sizes[5], np.int64(1)
        for c in range(k + 1):
            starts[c] = 0
        for i in range(n):
            c, half = 0, sizes[4] >> 1
            while half:
                c += half * (marks[i] >= ends[c + half - 1])
                half >>= 1
            labels[i] = c
            starts[c + 1] += 1
        for c in range(k):
            start, count = starts[c], starts[c + 1]
            starts[c + 1] += start
            if triangular and count:
                root, z, out = roots + c * sizes[6], noise + start, coloured + start
                invoke(
                    triangular,
                    (z, pitch, padded, one, zero, root, one, out, 0 * one, padded, count),
                )
        for i in range(n):
            c = labels[i]
            column = (coloured if triangular else noise) + starts[c]
            starts[c] += 1
            for j in range(d):
                X[i * d + j] = means[c * d + j] + scales[c * d + j] * column[j * pitch]

    return body
