"""`init_params="search"`: short runs of EM from several seedings, then split-and-merge moves."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastgmm.data.rows import Rows
from fastgmm.data.sampling import sample
from fastgmm.fitting.accelerated import Goal, converge
from fastgmm.fitting.collapse import collapsed
from fastgmm.fitting.em import Run, step
from fastgmm.fitting.kmeans import KMeans
from fastgmm.fitting.moves import proposals
from fastgmm.fitting.rules import Rule
from fastgmm.fitting.views import views
from fastgmm.model.covariance import Array, Covariance, IllDefinedCovarianceError
from fastgmm.model.mixture import Mixture
from fastgmm.model.tile import FLOAT64

_SHORT, _LONGER, _GLANCE = Goal(3e-4, 1, 20), Goal(2e-5, 1, 40), Goal(1e-3, 1, 3)
_WORTHWHILE = 3e-4  # nats a row that a move must gain
_LLOYD_ITERATIONS = 10
_LEAST_ROWS, _ROWS_PER_COMPONENT, _ROWS_PER_PARAMETER = 4096, 200, 8
_MOST_CELLS = 1 << 23  # rows times components, of which moves hold about ten arrays


class _Found(NamedTuple):
    run: Run
    doomed: Array  # which components have collapsed

    def merit(self, handicap: float = 0.0) -> tuple[int, float]:
        return -int(self.doomed.sum()), self.run.bound - handicap


class Explorer:
    """Searches one sample for mixtures of any type and size. Threads may share it.

    Each result depends on the sample, the seed, the type and the size alone.
    """

    def __init__(self, rows: Rows, kmeans: KMeans, ridge: Array, seed: int) -> None:
        """`rows` are the sample, and `kmeans` has the same with any holes filled."""
        self._rows, self._kmeans, self._rule, self._seed = rows, kmeans, Rule(ridge), seed
        self._levels: dict[tuple[int, bool], _Level] = {}

    def best(self, kind: Covariance, k: int, n_threads: int) -> Run:
        """The best fit found to the sample: free of collapse if possible, then the likeliest."""
        n, d = self._kmeans.X.shape
        wanted = max(_ROWS_PER_COMPONENT * k, _ROWS_PER_PARAMETER * kind.n_parameters(k, d))
        size = max(_LEAST_ROWS, min(1 << wanted.bit_length(), _MOST_CELLS // k), 8 * k)
        if n <= 2 * size:
            return self._level(n, True).search(kind, k, n_threads).run
        # Most of the work is on a part of the sample. That can lack a rare, distant cluster, which
        # k-means on the whole would find.
        whole, options = self._level(n, False), []
        with contextlib.suppress(IllDefinedCovarianceError):
            found = self._level(size, True).search(kind, k, n_threads)
            options.append(whole.climb(found.run.mixture, _GLANCE, n_threads))
        return whole.best_of([*options, whole.seeding(kind, k, 0, _GLANCE, n_threads)]).run

    def _level(self, size: int, thorough: bool) -> _Level:
        if (size, thorough) not in self._levels:
            rows, kmeans = self._rows, self._kmeans
            if size < len(kmeans.X):
                profile = kmeans.rows.profile()
                kmeans = KMeans(rows, sample(kmeans.rows, profile, size, self._seed))
                rows = rows.of(sample(rows, profile, size, self._seed))
            self._levels[size, thorough] = _Level(rows, kmeans, self._rule, self._seed, thorough)
        return self._levels[size, thorough]


class _Level:
    """The search on one set of rows."""

    def __init__(self, rows: Rows, kmeans: KMeans, rule: Rule, seed: int, thorough: bool) -> None:
        self._rows, self._kmeans, self._rule, self._seed = rows, kmeans, rule, seed
        self._views = views(kmeans, rule.ridge, 3 if thorough else 1)
        self._partitions: dict[tuple[int, int], Mixture] = {}  # all types use the same
        # Few rows have more local optima, and cost less.
        self._effort = max(3, min(16, 5000 // len(kmeans.X)))

    def search(self, kind: Covariance, k: int, n_threads: int) -> _Found:
        tries = range(1 if k == 1 else self._effort)
        best = self.best_of([self.seeding(kind, k, number, _SHORT, n_threads) for number in tries])
        best = self._settled(best, n_threads)
        random, failures = np.random.default_rng([self._seed, k]), 0
        for number in range(4 * k if k > 2 else 0):
            for start in islice(self._moves(best, number, random, n_threads), 3):
                found = self.climb(start, _SHORT, n_threads)
                if found and found.merit(_WORTHWHILE) > best.merit():
                    best, failures = self._settled(found, n_threads), 0
                    break
                failures += 1
            else:
                failures = max(failures, 3)
            if failures >= self._effort:
                break
        return best

    def seeding(
        self, kind: Covariance, k: int, number: int, goal: Goal, n_threads: int
    ) -> _Found | None:
        if (k, number) not in self._partitions:
            view = self._views[number % len(self._views)]
            random = np.random.default_rng([self._seed, k, number + 1])
            # Converged k-means gives the same few partitions again and again.
            iterations = _LLOYD_ITERATIONS if number < len(self._views) else 0
            self._partitions[k, number] = view.partition(k, random, iterations)
        rows = _precise(self._kmeans.rows, n_threads)
        try:
            start = step(rows, self._partitions[k, number], self._rule, kind).mixture
        except IllDefinedCovarianceError:
            return None
        return self.climb(start, goal, n_threads)

    def climb(self, start: Mixture, goal: Goal, n_threads: int) -> _Found | None:
        (run,) = converge(_precise(self._rows, n_threads), self._rule, [Run(start)], goal)
        if isinstance(run, ValueError):
            return None
        return _Found(run, collapsed(run.mixture, len(self._kmeans.X)))

    @staticmethod
    def best_of(options: list[_Found | None]) -> _Found:
        if not any(options):
            raise IllDefinedCovarianceError
        return max(filter(None, options), key=_Found.merit)

    def _settled(self, found: _Found, n_threads: int) -> _Found:
        return self.climb(found.run.mixture, _LONGER, n_threads) or found

    def _moves(
        self, found: _Found, number: int, random: np.random.Generator, n_threads: int
    ) -> Iterator[Mixture]:
        kmeans, Z = self._kmeans, self._views[number % len(self._views)].Z
        rows = _precise(kmeans.rows, n_threads)
        with contextlib.suppress(IllDefinedCovarianceError):
            yield from proposals(
                rows, kmeans.X, Z, kmeans.weights, found.run.mixture, found.doomed, random
            )


def _precise(rows: Rows, n_threads: int) -> Rows:
    """float32 would drown the small gains that decide between fits."""
    return rows.using(n_threads, FLOAT64)
