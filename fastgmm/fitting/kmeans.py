"""k-means on a sample in memory: the fused pass with hard assignments."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from fastgmm.data.rows import Rows
from fastgmm.data.scoring import collect
from fastgmm.data.table import numbers
from fastgmm.model import pool
from fastgmm.model.covariance import SPHERICAL, Array
from fastgmm.model.loops import Lloyd
from fastgmm.model.mixture import Mixture
from fastgmm.model.passes import Plan, RowsPass
from fastgmm.model.tile import Block

# scikit-learn's, so that a seed gives the same clusters.
_MAX_ITER, _TOL = 300, 1e-4


class KMeans:
    def __init__(self, rows: Rows, sample: Block) -> None:
        self.rows = rows.of(sample)
        self._sample = sample = Block(numbers(sample.X, self.rows.table), sample.weights)
        self.X, weights = sample
        self.weights = np.ones(len(self.X)) if weights is None else weights
        overall = self.rows.moments(SPHERICAL, self.X[self.weights.argmax()].astype(np.float64))
        self.mean: Array = overall.means[0]
        self.variance = max(0.0, float(overall.scatter[0]) / overall.total)
        # Distances are in this unit. As a power of 4 it changes none of their digits.
        self._unit = (
            4.0 ** min(500, round(math.log(self.variance, 4)))
            if 1e-300 < self.variance < np.inf
            else 1.0
        )
        self._plan = Plan.of(self.nearest(self.mean[None]), rows.dtype)

    @cached_property
    def _cumulative(self) -> Array:
        """The rows' distribution, as `RandomState.choice` has it."""
        cumulative = (self.weights / self.weights.sum()).cumsum()
        return cumulative / cumulative[-1]

    def nearest(self, centres: Array) -> Mixture:
        """The mixture whose likeliest component is the nearest centre."""
        return Mixture.around(centres, self._unit)

    def seeds(self, k: int, random: np.random.RandomState | np.random.Generator) -> Array:
        """Greedy k-means++ (Arthur and Vassilvitskii), drawing random numbers as scikit-learn does.

        Its running sums are in the data's precision, as there, or float32 would pick other rows.
        """
        n, trials = len(self.X), 2 + int(math.log(k))
        weights = (self.weights / self.weights.max()).astype(self._plan.real)
        fused = pool.take(RowsPass, self._plan._replace(k=trials), "distances")
        chosen = [self._cumulative.searchsorted(random.random(), "right")]
        closest = self._distances(fused, np.repeat(chosen, trials))[0] * weights
        for _ in range(1, k):
            marks = random.random(trials) * closest.sum()
            candidates = np.minimum(closest.cumsum().searchsorted(marks), n - 1)
            options = self._distances(fused, candidates)
            options *= weights
            np.minimum(options, closest, out=options)
            best = options.sum(axis=1).argmin()
            chosen.append(candidates[best])
            closest = options[best]
        pool.give(fused)
        return np.asarray(self.X[chosen], np.float64)

    def refine(self, centres: Array, max_iter: int = _MAX_ITER) -> Array:
        """Lloyd's iterations."""
        lloyd, converged = pool.take(Lloyd, self._plan._replace(k=len(centres))), False
        lloyd.begin(centres, self._unit, _TOL * self.variance)
        while max_iter > 0 and not converged:
            made, converged = lloyd.run(self._sample, self.rows.n_threads, max_iter)
            max_iter -= made + 1
            if max_iter >= 0 and not converged:
                self._refill(lloyd.centres, lloyd.means, np.flatnonzero(lloyd.counts == 0))
                converged = ((lloyd.means - lloyd.centres) ** 2).sum() <= _TOL * self.variance
                lloyd.centres[...] = lloyd.means
        centres = lloyd.centres.copy()
        pool.give(lloyd)
        return centres

    def _distances(self, fused: RowsPass, index: Array) -> Array:
        """Squared, from the rows `index` to all rows."""
        fused.bind(self.nearest(self.X[index]))
        out = np.empty((len(index), len(self.X)), self._plan.real)
        fused.fill(self.X, out.T, self.rows.n_threads)
        return out

    def _refill(self, centres: Array, moved: Array, empty: Array) -> None:
        """Move empty clusters to the rows that are farthest from their centres."""
        labels = collect(self.rows, self.nearest(centres), "labels")
        distances = ((self.X - centres[labels]) ** 2).sum(axis=1)
        farthest = np.argsort(-distances, kind="stable")[: len(empty)]
        farthest = farthest[distances[farthest] > 0]
        moved[empty[: len(farthest)]] = self.X[farthest]
