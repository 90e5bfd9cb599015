"""k-means on a sample in memory: the fused pass with hard assignments."""

from __future__ import annotations

import math

import numpy as np

from fastgmm.data.rows import Rows
from fastgmm.data.scoring import collect
from fastgmm.model.covariance import SPHERICAL, Array
from fastgmm.model.mixture import Mixture
from fastgmm.model.passes import Plan, RowsPass
from fastgmm.model.tile import Block

# scikit-learn's, so that a seed gives the same clusters.
_MAX_ITER, _TOL = 300, 1e-4


class KMeans:
    def __init__(self, rows: Rows, sample: Block) -> None:
        self.X, weights = sample
        self.weights = np.ones(len(self.X)) if weights is None else weights
        self.rows = rows.of(sample)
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

    def nearest(self, centres: Array) -> Mixture:
        """The mixture whose likeliest component is the nearest centre."""
        return Mixture.around(centres, self._unit)

    def seeds(self, k: int, random: np.random.RandomState) -> Array:
        """Greedy k-means++ (Arthur and Vassilvitskii), drawing random numbers as scikit-learn does.

        Its running sums are in the data's precision, as there, or float32 would pick other rows.
        """
        n, trials = len(self.X), 2 + int(math.log(k))
        weights = (self.weights / self.weights.max()).astype(self._plan.real)
        fused = RowsPass(self._plan._replace(k=trials), "distances")
        chosen = [random.choice(n, p=self.weights / self.weights.sum())]
        closest = self._distances(fused, np.repeat(chosen, trials))[0] * weights
        for _ in range(1, k):
            marks = random.uniform(size=trials) * closest.sum()
            candidates = np.minimum(closest.cumsum().searchsorted(marks), n - 1)
            options = self._distances(fused, candidates)
            options *= weights
            np.minimum(options, closest, out=options)
            best = options.sum(axis=1).argmin()
            chosen.append(candidates[best])
            closest = options[best]
        return np.asarray(self.X[chosen], np.float64)

    def refine(self, centres: Array) -> Array:
        """Lloyd's iterations."""
        plan, mixture = self._plan._replace(k=len(centres)), self.nearest(centres)
        for _ in range(_MAX_ITER):
            statistics, _ = self.rows.statistics(mixture.moved(centres), plan, None, hard=True)
            moved = statistics.means
            if not statistics.counts.all():
                self._refill(centres, moved, np.flatnonzero(statistics.counts == 0))
            shift, centres = ((moved - centres) ** 2).sum(), moved
            if shift <= _TOL * self.variance:
                break
        return centres

    def _distances(self, fused: RowsPass, index: Array) -> Array:
        """Squared, from the rows `index` to all rows."""
        fused.bind(self.nearest(self.X[index].astype(np.float64)))
        out, start = np.empty((len(index), len(self.X)), self._plan.real), 0
        for X, _ in self.rows.blocks():
            fused.fill(X, out.T[start : start + len(X)], self.rows.n_threads)
            start += len(X)
        return out

    def _refill(self, centres: Array, moved: Array, empty: Array) -> None:
        """Move empty clusters to the rows that are farthest from their centres."""
        labels = collect(self.rows, self.nearest(centres), "labels")
        distances = ((self.X - centres[labels]) ** 2).sum(axis=1)
        farthest = np.argsort(-distances, kind="stable")[: len(empty)]
        farthest = farthest[distances[farthest] > 0]
        moved[empty[: len(farthest)]] = self.X[farthest]
