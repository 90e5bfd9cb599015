"""The M-step of maximum likelihood, and the regularisation that all M-steps share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastgmm.data.rows import Profile
from fastgmm.model.covariance import Array
from fastgmm.model.mixture import Mixture
from fastgmm.model.statistics import TINY, Statistics

_DEFAULT_RIDGE = 1e-6
_SMALL_RANGE = 0.01
_ROUNDING = 8  # a range of at most so many units in the last place is a constant's


def ridge(reg_covar: float | str, profile: Profile, dtype: np.dtype) -> Array:
    """What is added to the variance of each feature."""
    extent = profile.high - profile.low
    if not isinstance(reg_covar, str):
        return np.full(len(extent), float(reg_covar))
    magnitude = np.maximum(np.abs(profile.low), np.abs(profile.high))
    small = (extent < _SMALL_RANGE) & (extent > _ROUNDING * np.finfo(dtype).eps * magnitude)
    return np.maximum(_DEFAULT_RIDGE * np.where(small, extent, 1.0) ** 2, 1e-300)


@dataclass(frozen=True, eq=False)
class Rule:
    """Maximum likelihood."""

    ridge: Array  # (d,)

    def update(self, statistics: Statistics, n_threads: int) -> Mixture:
        """The mixture that the statistics call for."""
        kind, total = statistics.kind, statistics.total
        counts = kind.per_scatter(statistics.counts)
        if counts.all():
            covariances = statistics.scatter / counts
        else:  # an empty component is as wide as the others are on average
            pooled = statistics.scatter.sum(axis=0) / total
            covariances = np.where(
                counts > 0, statistics.scatter / np.where(counts > 0, counts, 1), pooled
            )
        kind.add_ridge(covariances, self.ridge)
        factors = kind.factorise(covariances, n_threads, jitter=bool(self.ridge.any()))
        weights = np.maximum(statistics.counts / total, TINY)
        return Mixture(kind, weights, statistics.means, covariances, factors, np.log(weights))

    def bound(self, statistics: Statistics, mixture: Mixture) -> float:
        """`lower_bound_`, where `mixture` is the update for `statistics`."""
        return statistics.log_likelihood / statistics.total
