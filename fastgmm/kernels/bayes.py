"""The M-step of variational Bayes (Bishop, Pattern Recognition and Machine Learning, section 10.2).

A `posterior` has four lines of k numbers: the concentration of each weight or stick, that of what
the stick leaves, the precision of each mean, and the degrees of freedom of each covariance.
`parameters.py` says what a `form` is.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastgmm.kernels.compilation import Doubles, Integers, inlined, kernel
from fastgmm.kernels.parameters import ACROSS, ALONG, CELL, D, K, N

_LEAST_WEIGHT = float(np.finfo(float).tiny)


@kernel
def infer(real: np.dtype) -> Callable[..., None]:
    """The posterior, with the expected means and covariances.

    `prior` is a concentration, a mean precision and degrees of freedom. A covariance is (the
    prior's + scatter + the mean's pull + counts * ridge) / degrees of freedom, in which components
    that share one contribute their average.
    """

    def body(
        form: Integers,
        counts: Doubles,
        centres: Doubles,
        scatter: Doubles,
        process: int,
        prior: Doubles,
        mean: Doubles,
        covariance: Doubles,
        ridge: Doubles,
        posterior: Doubles,
        means: Doubles,
        covariances: Doubles,
    ) -> None:
        k, d, cell, along, later = form[K], form[D], form[CELL], form[ALONG], 0.0
        for c in range(k - 1, -1, -1):
            posterior[c] = counts[c] + (1.0 if process else prior[0])
            posterior[k + c], posterior[2 * k + c] = prior[0] + later, prior[1] + counts[c]
            later += counts[c]
        for i in range(form[N] * cell):
            covariances[i] = scatter[i]
        for c in range(k):
            posterior[3 * k + c] = prior[2] + (counts[c] if form[ACROSS] else later / k)
            pull, centre = prior[1] / posterior[2 * k + c], centres + c * d
            out = covariances + c * form[ACROSS]
            for i in range(d):
                gap = centre[i] - mean[i]
                means[c * d + i] = centre[i] - pull * gap
                added = ridge[i] + (pull * gap * gap if along <= 1 else 0.0)
                out[i * along] += counts[c] * (added if along else added / d)
                for j in range(d if along > 1 else 0):
                    out[i * d + j] += counts[c] * pull * (gap * (centre[j] - mean[j]))
        for c in range(form[N]):
            for i in range(cell):
                own = covariances[c * cell + i] / (k // form[N])
                covariances[c * cell + i] = (covariance[i] + own) / posterior[3 * k + c]

    return body


@kernel
def expect(real: np.dtype) -> Callable[..., None]:
    """The expected weights; E[log weight] plus what turns a Gaussian's log-density into its
    expectation; and in rest[0], the terms of the bound that need only the posterior.
    """

    def body(
        k: int,
        d: int,
        process: int,
        posterior: Doubles,
        weights: Doubles,
        log_weights: Doubles,
        rest: Doubles,
    ) -> None:
        whole, stick, log_stick, total, terms = 0.0, 1.0, 0.0, 0.0, 0.0
        for c in range(k):
            whole += posterior[c]
        for c in range(k):
            a, b = posterior[c], posterior[k + c]
            precision, freedom = posterior[2 * k + c], posterior[3 * k + c]
            both, own = a + b if process else whole, d * math.log(2 / freedom)
            terms += math.lgamma(a) + (freedom * own - d * math.log(precision)) / 2
            for j in range(d):
                own += _digamma((freedom - j) / 2)
                terms += math.lgamma((freedom - j) / 2)
            weights[c], log_both = stick * a / both, _digamma(both)
            log_weights[c] = log_stick + _digamma(a) - log_both + (own - d / precision) / 2
            total += weights[c]
            if process:
                stick, log_stick = stick * b / both, log_stick + _digamma(b) - log_both
                terms += math.lgamma(b) - math.lgamma(both)
        for c in range(k):
            weights[c] = max(weights[c] / total, _LEAST_WEIGHT)
        rest[0] = terms if process else terms - math.lgamma(whole)

    return body


@inlined
def _digamma(x: float) -> float:
    """For x > 0: its recurrence up to 14, and from there its asymptotic series."""
    total, y = 0.0, x if x > 0 else np.nan
    while y < 14:
        total -= 1 / y
        y += 1
    s = 1 / (y * y)
    series = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    return total + math.log(y) - 0.5 / y - series
