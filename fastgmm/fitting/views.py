"""A sample in coordinates that do not depend on the units of its columns."""

from __future__ import annotations

import contextlib

import numpy as np

from fastgmm.fitting.kmeans import KMeans
from fastgmm.model.covariance import TIED, TIED_DIAG, Array, Covariance, IllDefinedCovarianceError
from fastgmm.model.mixture import Mixture
from fastgmm.model.tile import Block

_MOST_WHITENED = 64  # columns


class View:
    """The rows of `source`, centred and whitened by one covariance."""

    def __init__(self, source: KMeans, kind: Covariance, covariance: Array) -> None:
        self._kind, self._covariance, self._mean = kind, covariance, source.mean
        self._factor = kind.factorise(covariance, 1, jitter=True)
        self.Z = kind.whiten(source.X - source.mean, self._factor)
        self._kmeans = KMeans(source.rows, Block(self.Z, source.weights))

    def partition(self, k: int, random: np.random.Generator, iterations: int) -> Mixture:
        """The mixture whose likeliest component is the nearest k-means centre in this view."""
        centres = self._kmeans.refine(self._kmeans.seeds(k, random), iterations)
        means = self._mean + self._kind.colour(centres, self._factor, 0)
        return Mixture.of(self._kind, np.full(k, 1 / k), means, self._covariance, self._factor)


def views(source: KMeans, ridge: Array, most: int = 3) -> list[View]:
    """Standardised; the same with clustered columns stretched; and decorrelated.

    The second finds groups in a few columns among many of noise, and the third finds long groups
    that lie side by side.
    """
    variances = source.rows.moments(TIED_DIAG, source.mean).scatter / source.weights.sum()
    variances = np.maximum(variances, 0) + ridge / 1000
    variances[variances == 0] = 1
    found = [View(source, TIED_DIAG, variances)]
    if most == 1 or len(variances) == 1:
        return found
    found.append(View(source, TIED_DIAG, variances * _unimodality(found[0].Z, source.weights) ** 3))
    if len(variances) <= _MOST_WHITENED:
        covariance = source.rows.moments(TIED, source.mean).scatter / source.weights.sum()
        with contextlib.suppress(IllDefinedCovarianceError):
            found.append(View(source, TIED, TIED.add_ridge(covariance, variances / 1e6)))
    return found


def _unimodality(Z: Array, weights: Array) -> Array:
    """Kurtosis less squared skewness, less 1: that is 2 for a Gaussian and 0 for two values."""
    shares, squares = weights / weights.sum(), Z * Z
    skewness = np.einsum("n,nd,nd->d", shares, squares, Z)
    kurtosis = np.einsum("n,nd,nd->d", shares, squares, squares)
    return np.clip(kurtosis - skewness**2 - 1, 0.3, 2.0)
