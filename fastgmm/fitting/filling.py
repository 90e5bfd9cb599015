"""Starts for incomplete rows. k-means and the search need a sample without holes."""

from __future__ import annotations

import numpy as np

from fastgmm.data.imputing import impute
from fastgmm.data.rows import Profile, Rows
from fastgmm.fitting.em import step
from fastgmm.fitting.kmeans import KMeans
from fastgmm.fitting.rules import Rule
from fastgmm.model.covariance import DIAGONAL, FULL, TIED_DIAG, Array
from fastgmm.model.mixture import Mixture
from fastgmm.model.tile import FLOAT64, Block

_MOST_CORRELATED = 48  # columns; beyond that, a hole gets its column's mean
_ROWS, _ITERATIONS = 4096, 4
_SHRINKAGE = 0.01  # of each variance


def filled(rows: Rows, sample: Block, profile: Profile) -> Block:
    """The sample with the conditional means of one rough Gaussian in its holes."""
    (n, d), every = sample.X.shape, -(-len(sample.X) // _ROWS)
    X, weights = (
        sample.X.astype(FLOAT64, "C"),
        np.ones(n) if sample.weights is None else sample.weights,
    )
    known, anchor = ~np.isnan(X), np.where(profile.low <= profile.high, profile.low, 0.0)
    shares = known * (weights / weights.max())[:, None]
    shares /= np.maximum(shares.sum(axis=0), 1e-300)
    X = np.where(known, X - anchor, 0.0)
    mean = np.einsum("nd,nd->d", shares, X)
    variances = np.maximum(np.einsum("nd,nd->d", shares, (X - mean) ** 2), 1e-290)
    kind = FULL if d <= _MOST_CORRELATED else DIAGONAL
    covariance = kind.add_ridge(np.zeros(kind.shape(1, d)), variances)
    one = Mixture.of(
        kind, np.ones(1), (anchor + mean)[None], covariance, kind.factorise(covariance, 1)
    )
    few = rows.of(Block(sample.X[::every].copy(), weights[::every].copy()))
    for _ in range(_ITERATIONS if kind is FULL else 0):
        one = step(few, one, Rule(_SHRINKAGE * variances)).mixture
    return Block(impute(rows.of(sample), one, False)[0], sample.weights)


def observed_partition(sample: Rows, kmeans: KMeans, centres: Array, ridge: Array) -> Mixture:
    """Cells near these centres that go by observed values alone, and share their variances.

    Filled values have no spread, and EM could not widen a component that began on them.
    """
    rule = Rule(np.maximum(ridge, 1e-12 * kmeans.variance + 1e-290))
    cells = step(kmeans.rows, kmeans.nearest(centres), rule, TIED_DIAG).mixture
    for _ in range(_ITERATIONS):
        cells = step(sample, cells, rule, TIED_DIAG).mixture
    return cells
