"""From the totals of a pass to statistics, and from those to the maximum-likelihood mixture.

`parameters.py` says what a `form` is.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastgmm.kernels.compilation import Doubles, Integers, Reals, kernel
from fastgmm.kernels.parameters import ACROSS, ALONG, CELL, D, K, N
from fastgmm.kernels.posterior import ENTROPY, LOG_LIKELIHOOD, LOST

# A component with less than this share of the weight is empty.
TINY = 1e-18
NO_SQUARES = -1


@kernel
def collect(real: np.dtype) -> Callable[..., None]:
    """Each component's count, its mean, and its scatter about that mean.

    `at` has the places in `totals` of the posterior's totals, the k zeroth and the k x d first
    moments, which are about centres[c * pitch]. `second` has those of the second moments, about
    about[c * step]: k x d squares, or the first d x d matrix, with the next `record` further on.
    `offsets` are the means less `about`, or infinite if a row overflowed float32. `sums` gets the
    log-likelihood and the entropy.
    """
    narrow = real == np.float32

    def body(
        form: Integers,
        totals: Doubles,
        at: Integers,
        second: Integers,
        record: int,
        centres: Reals,
        pitch: int,
        about: Reals,
        step: int,
        counts: Doubles,
        means: Doubles,
        scatter: Doubles,
        sums: Doubles,
        offsets: Doubles,
    ) -> None:
        k, d, along, total = form[K], form[D], form[ALONG], 0.0
        sums[0], sums[1] = totals[at[0] + LOG_LIKELIHOOD], totals[at[0] + ENTROPY]
        for c in range(k):
            total += totals[at[1 + c]]
        for i in range(form[N] * form[CELL]):
            scatter[i] = 0.0
        for c in range(k):
            count, offset, out = totals[at[1 + c]], offsets + c * d, scatter + c * form[ACROSS]
            counts[c] = count = 0.0 if count <= TINY * total else count
            for j in range(d):
                shift = totals[at[1 + k + c * d + j]] / (count if count > 0 else np.inf)
                centre = np.float64(centres[c * pitch + j])
                means[c * d + j], offset[j] = centre + shift, shift + (centre - about[c * step + j])
            for i in range(0 if record == NO_SQUARES else d):
                if along <= 1:
                    square = totals[second[c * d + i]] - count * offset[i] * offset[i]
                    out[i * along] += square if along else square / d
                    continue
                for j in range(d):
                    product = totals[second[i * d + j] + c * record] if c < form[N] else 0.0
                    out[i * d + j] += product - count * (offset[i] * offset[j])
            for j in range(d if narrow and totals[at[0] + LOST] else 0):
                offset[j] = np.inf

    return body


@kernel
def maximise(real: np.dtype) -> Callable[..., None]:
    """weights = counts / total, and covariances = scatter / counts + ridge.

    An empty component is as wide as the others are on average.
    """

    def body(
        form: Integers,
        counts: Doubles,
        scatter: Doubles,
        ridge: Doubles,
        weights: Doubles,
        log_weights: Doubles,
        covariances: Doubles,
    ) -> None:
        k, d, cell, along, total = form[K], form[D], form[CELL], form[ALONG], 0.0
        for c in range(k):
            total += counts[c]
        for c in range(k):
            weights[c] = max(counts[c] / total, TINY)
            log_weights[c] = math.log(weights[c])
        for c in range(form[N]):
            count, out = counts[c] if form[ACROSS] else total, covariances + c * cell
            for i in range(cell):
                out[i] = scatter[c * cell + i] / count if count > 0 else 0.0
            for other in range(0 if count > 0 else form[N]):
                for i in range(cell):
                    out[i] += scatter[other * cell + i] / total
            for j in range(d):
                out[j * along] += ridge[j] if along else ridge[j] / d

    return body
