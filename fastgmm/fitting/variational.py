"""The M-step of variational Bayes: Normal-Wishart components and Dirichlet weights.

The equations are those of Bishop, Pattern Recognition and Machine Learning, section 10.2, with
scikit-learn's conventions: covariances are divided by the degrees of freedom, and the bound drops
its constant terms.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from fastgmm.fitting.rules import Rule
from fastgmm.model.covariance import Array, Covariance, IllDefinedCovarianceError
from fastgmm.model.mixture import Mixture
from fastgmm.model.statistics import Statistics

_SINGULAR = 1e10  # a variance over what remains of it when the other features are known


class Posterior(NamedTuple):
    concentration: Array  # (k,) for a Dirichlet distribution; (2, k) for the sticks of a process
    mean_precision: Array  # (k,)
    degrees_of_freedom: Array  # (k,), or () for a tied covariance

    def weights(self) -> Array:
        if self.concentration.ndim == 1:
            weights = self.concentration
        else:
            taken, left = self.concentration / self.concentration.sum(axis=0)
            weights = taken * np.append(1.0, left[:-1].cumprod())
        return np.maximum(weights / weights.sum(), np.finfo(float).tiny)

    def log_weights(self, d: int) -> Array:
        """E[log weight], plus what turns a Gaussian's log-density into its expectation."""
        expected = digamma(self.concentration) - digamma(self.concentration.sum(axis=0))
        if expected.ndim == 2:
            expected = expected[0] + np.append(0.0, expected[1, :-1].cumsum())
        freedom = self.degrees_of_freedom
        determinant = digamma(_halves(freedom, d)).sum(axis=-1) + d * np.log(2 / freedom)
        return expected + (determinant - d / self.mean_precision) / 2


def _halves(freedom: Array, d: int) -> Array:
    return np.subtract.outer(freedom, np.arange(d)) / 2


@dataclass(frozen=True, eq=False)
class Variational(Rule):
    process: bool  # a Dirichlet process, not a distribution
    concentration: float
    mean_precision: float
    mean: Array
    degrees_of_freedom: float
    covariance: Array  # of one component

    def posterior(self, statistics: Statistics) -> Posterior:
        counts, kind = statistics.counts, statistics.kind
        if self.process:
            later = np.append(counts[:0:-1].cumsum()[::-1], 0.0)
            concentration = np.stack([1 + counts, self.concentration + later])
        else:
            concentration = self.concentration + counts
        seen = kind.per_scatter(counts) / kind.sharing(len(counts))
        freedom = self.degrees_of_freedom + np.reshape(seen, np.shape(seen)[:1])
        return Posterior(concentration, self.mean_precision + counts, np.asarray(freedom))

    def update(self, statistics: Statistics, n_threads: int) -> Mixture:
        kind, counts = statistics.kind, statistics.counts
        (k, d), posterior = statistics.means.shape, self.posterior(statistics)
        gap, pull = statistics.means - self.mean, self.mean_precision / posterior.mean_precision
        means = statistics.means - pull[:, None] * gap
        seen, sharing = kind.per_scatter(counts), kind.sharing(k)
        scatter = statistics.scatter + kind.outer(counts * pull, gap)
        scatter += seen * kind.add_ridge(np.zeros(kind.shape(1, d)), self.ridge)
        covariances = (self.covariance + scatter / sharing) / (
            self.degrees_of_freedom + seen / sharing
        )
        covariances = np.asarray(covariances)
        factors = kind.factorise(covariances, n_threads, self.repairs)
        return Mixture(
            kind, posterior.weights(), means, covariances, factors, posterior.log_weights(d)
        )

    def bound(self, statistics: Statistics, mixture: Mixture) -> float:
        (k, d), posterior = mixture.means.shape, self.posterior(statistics)
        freedom, concentration = posterior.degrees_of_freedom, posterior.concentration
        determinant = mixture.kind.log_determinants(mixture.factors, d) - d / 2 * np.log(freedom)
        wishart = freedom * (determinant + d / 2 * math.log(2)) + gammaln(_halves(freedom, d)).sum(
            axis=-1
        )
        if self.process:
            dirichlet = betaln(*concentration).sum()
        else:
            dirichlet = gammaln(concentration).sum() - gammaln(concentration.sum())
        means = d / 2 * np.log(posterior.mean_precision).sum()
        return float(
            statistics.entropy + mixture.kind.sharing(k) * wishart.sum() + dirichlet - means
        )


def default_covariance(data: Statistics, ridge: Array, freedom: float) -> Array:
    """The data's covariance, shaped as for a mixture of one.

    Where it is singular, a component's variance would fall towards zero as the component empties.
    So a singular one gets the ridge that its degrees of freedom would carry if they were rows.
    """
    covariance = np.asarray(data.scatter / (data.total - 1 if data.total >= 2 else data.total))
    return (
        data.kind.add_ridge(covariance, freedom * ridge)
        if _singular(data.kind, covariance)
        else covariance
    )


def _singular(kind: Covariance, covariance: Array) -> bool:
    try:
        sharpness = kind.precision_diagonals(kind.factorise(covariance, 1))
    except IllDefinedCovarianceError:
        return True
    return bool((kind.variances(covariance) * sharpness).max() > _SINGULAR)
