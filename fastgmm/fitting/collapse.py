"""Components that rest on too few rows to estimate their covariance.

The likelihood has no upper bound: a component can gain any amount by closing in on a few rows that
are equal in some column, or lie in a plane. Such a fit says nothing about the data.
"""

from __future__ import annotations

import numpy as np

from fastgmm.model.covariance import Array, Covariance
from fastgmm.model.mixture import Mixture

_MANY = 30  # so many rows, and 3 for each that is needed, do not share a value by chance
_THIN = 1000.0  # the average component's variance over its own, in some direction
_ROWS_PER_VARIANCE, _FEW = 3, 15  # under both, a shape is mostly chance
_APART = 4.0  # standard deviations beyond another component's typical row


def _needed(kind: Covariance, d: int) -> int:
    """The fewest rows whose covariance can be regular."""
    return 1 + (d if kind.rank == 2 else 1)


def least_rows(kind: Covariance, k: int, d: int) -> int:
    """With fewer, some component has collapsed, however the rows are shared out."""
    return _needed(kind, d) + 1 + (k - 1) * (3 if kind.sharing(k) > 1 else _needed(kind, d))


def collapsed(mixture: Mixture, n_rows: float) -> Array:
    """For each component, whether it has collapsed, in a fit to so many rows."""
    kind, (k, d) = mixture.kind, mixture.means.shape
    if kind.sharing(k) == k:  # one covariance, from all rows
        return np.full(k, n_rows < least_rows(kind, k, d))
    needed = _needed(kind, d)
    rows, many = mixture.weights * n_rows, max(_MANY, 3 * needed)
    if rows.min() >= many:
        return np.zeros(k, bool)
    fallen = (rows < needed + 0.5) | ((rows < many) & _thin(mixture))
    few = min(_ROWS_PER_VARIANCE * (d if kind.rank else 1), _FEW)
    for c in np.flatnonzero(~fallen & (rows < few - 0.5)).tolist():
        fallen[c] = not _isolated(mixture, c)
    return fallen


@np.errstate(over="ignore", invalid="ignore")
def _thin(mixture: Mixture) -> Array:
    """A direction in which all are thin does not count: that is a constant or repeated column."""
    kind, (k, d) = mixture.kind, mixture.means.shape
    average = (kind.per_scatter(mixture.weights) * mixture.covariances).sum(axis=0)
    ratios = (kind.precisions(mixture.factors) * average).reshape(k, -1)
    return ~((ratios.sum(axis=1) - d if kind.rank == 2 else ratios.max(axis=1)) < _THIN)


@np.errstate(over="ignore")
def _isolated(mixture: Mixture, c: int) -> bool:
    """Whether its rows are a cluster whatever their covariance."""
    gaps, reach = mixture.means[c] - mixture.means, mixture.means.shape[1] ** 0.5 + _APART
    return all(
        (mixture.kind.whiten(gaps[other][None], factor) ** 2).sum() > reach**2
        for other, factor in enumerate(mixture.kind.stacked(mixture.factors))
        if other != c
    )
