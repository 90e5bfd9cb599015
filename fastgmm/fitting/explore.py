"""`init_params="search"`: short runs of EM from several seedings, then split-and-merge moves."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastgmm.data.rows import Profile, Rows
from fastgmm.data.sampling import sample
from fastgmm.fitting.accelerated import Goal, converge
from fastgmm.fitting.collapse import Inspector
from fastgmm.fitting.em import Run, step
from fastgmm.fitting.kmeans import KMeans
from fastgmm.fitting.moves import nestings, proposals
from fastgmm.fitting.rules import Rule
from fastgmm.fitting.views import views
from fastgmm.kernels import turns
from fastgmm.model import loops
from fastgmm.model.covariance import TIED_DIAG, Array, Covariance, IllDefinedCovarianceError
from fastgmm.model.mixture import Mixture
from fastgmm.model.tile import FLOAT64, Block

_SHORT, _LONGER, _GLANCE = Goal(3e-4, 1, 20), Goal(2e-5, 1, 40), Goal(1e-3, 1, 3)
_THOROUGH, _CHEAP_WORK = Goal(1e-6, 2, 100), 20_000_000  # multiply-adds an iteration
_WORTHWHILE, _TIE = 3e-4, 1e-6  # nats a row that a move must gain, and that a later fit must
# Many components have many optima of nearly equal likelihood, in which one models the tails of
# others and two clusters share one. The plain fit's groups are given up only for a clear gain.
_LOYALTY, _MOST_LOYALTY = 5e-4, 6e-3  # nats a row: for each component above three, and in all
_LLOYD_ITERATIONS, _LEAST_EFFORT = 10, 3
_LEAST_ROWS, _ROWS_PER_COMPONENT, _ROWS_PER_PARAMETER = 4096, 200, 8
_SORTED_COLUMNS = 32
_MOST_CELLS = 1 << 23  # rows times components, of which moves hold about ten arrays


class _Found(NamedTuple):
    run: Run
    doomed: Array  # which components have collapsed
    bonus: float = 0.0

    def merit(self, handicap: float = 0.0) -> tuple[int, float]:
        return -int(self.doomed.sum()), self.run.bound + self.bonus - handicap


class Explorer:
    """Searches one sample for mixtures of any type and size. Threads may share it.

    Each result depends on the sample, the seed, the type and the size alone.
    """

    def __init__(
        self, rows: Rows, kmeans: KMeans, profile: Profile, ridge: Array, seed: int
    ) -> None:
        """`rows` are a sample of those in `profile`. `kmeans` has the same, with holes filled."""
        self.inspector = Inspector(kmeans.X, kmeans.weights, ridge)
        self._row_weight = profile.total / profile.n_positive
        self._rows, self._kmeans, self._rule, self._seed = rows, kmeans, Rule(ridge), seed
        self._levels: dict[tuple[int, bool], _Level] = {}
        self._lock = threading.Lock()

    def best(self, kind: Covariance, k: int, n_threads: int) -> Run:
        """The best fit found to the sample: free of collapse if possible, then the likeliest."""
        n, d = self._kmeans.X.shape
        wanted = max(_ROWS_PER_COMPONENT * k, _ROWS_PER_PARAMETER * kind.n_parameters(k, d))
        size = max(_LEAST_ROWS, min(1 << wanted.bit_length(), _MOST_CELLS // k), 8 * k)
        if n <= 2 * size:
            return self._level(n, True).search(kind, k, n_threads).run
        # Most of the work is on a part of the sample. That can lack a rare, distant cluster, which
        # k-means on the whole would find, and it cannot tell optima of nearly equal height apart.
        whole, options = self._level(n, False), []
        cheap = loops.work(kind, k, n, d) <= _CHEAP_WORK
        goal = _THOROUGH if cheap else _GLANCE
        with contextlib.suppress(IllDefinedCovarianceError):
            part = self._level(size, True)
            options.append(
                whole.climb(part.search(kind, k, n_threads).run.mixture, goal, n_threads)
            )
            if cheap and kind is not TIED_DIAG:
                plain = whole.climb(
                    part.search(TIED_DIAG, k, n_threads).run.mixture, goal, n_threads
                )
                options.append(plain and whole.regroup(plain.run.mixture, kind, goal, n_threads))
        options.append(whole.seeding(kind, k, 0, goal, n_threads))
        return whole.best_of(options).run

    def _level(self, size: int, thorough: bool) -> _Level:
        with self._lock:
            if (size, thorough) not in self._levels:
                rows, kmeans = self._rows, self._kmeans
                if size < len(kmeans.X):
                    profile = kmeans.rows.profile()
                    kmeans = KMeans(rows, sample(kmeans.rows, profile, size, self._seed))
                    rows = rows.of(sample(rows, profile, size, self._seed))
                judge = partial(self.inspector.collapsed, n_rows=len(kmeans.X) * self._row_weight)
                if thorough and not rows.incomplete:
                    kmeans = KMeans(rows, _distinct(kmeans.X, kmeans.weights))
                    rows = kmeans.rows
                self._levels[size, thorough] = _Level(
                    rows, kmeans, judge, self._rule, self._seed, thorough
                )
        return self._levels[size, thorough]


class _Level:
    """The search on one set of rows."""

    def __init__(
        self,
        rows: Rows,
        kmeans: KMeans,
        judge: Callable[[Mixture], Array],
        rule: Rule,
        seed: int,
        thorough: bool,
    ) -> None:
        self._collapsed = judge
        self._rows, self._kmeans, self._rule, self._seed = rows, kmeans, rule, seed
        self._views = views(kmeans, rule.ridge, 3 if thorough else 1)
        self._partitions: dict[tuple[int, int], Mixture] = {}  # all types use the same
        self._plain: dict[int, _Found | None] = {}
        self._locks: dict[int, threading.Lock] = {}
        # Few rows have more local optima, and cost less.
        self._effort = max(_LEAST_EFFORT, min(16, 5000 // len(kmeans.X)))

    def search(self, kind: Covariance, k: int, n_threads: int) -> _Found:
        if k == 1:
            return self.best_of([self.seeding(kind, k, 0, _GLANCE, n_threads)])
        if not (lock := self._locks.setdefault(k, threading.Lock())).acquire(blocking=False):
            turns.aside(lock.acquire)
        try:
            if k not in self._plain:
                self._plain[k] = None
                with contextlib.suppress(IllDefinedCovarianceError):
                    self._plain[k] = self._search(TIED_DIAG, k, None, n_threads)
        finally:
            lock.release()
        if (plain := self._plain[k]) is None or kind is TIED_DIAG:
            return plain or self._search(kind, k, None, n_threads)
        return self._search(kind, k, plain.run.mixture, n_threads)

    def _search(self, kind: Covariance, k: int, plain: Mixture | None, n_threads: int) -> _Found:
        """`plain` is the best fit with one diagonal covariance, whose optima are the fewest."""
        tries = range(plain is not None, self._effort)
        options = [self.seeding(kind, k, number, _SHORT, n_threads) for number in tries]
        if plain is not None and (first := self.regroup(plain, kind, _LONGER, n_threads)):
            options.append(first._replace(bonus=min(_LOYALTY * max(k - 3, 0), _MOST_LOYALTY)))
        best = self.best_of(options)
        best = best if best.bonus else self._settled(best, n_threads)
        random, rows = (
            np.random.default_rng([self._seed, k]),
            _precise(self._kmeans.rows, n_threads),
        )
        X, weights, failures = self._kmeans.X, self._kmeans.weights, 0
        trials = 3 if k >= 10 or self._effort > _LEAST_EFFORT else 2
        for number in range(4 * k if k > 2 else 0):
            Z = self._views[number % len(self._views)].Z
            moves = proposals(rows, X, Z, weights, best.run.mixture, best.doomed, random)
            better = self._improved(best, islice(moves, trials), n_threads)
            best, failures = (better, 0) if better else (best, failures + 1)
            if failures >= self._effort // 4 + 1:
                break
        if kind.unshared is kind and self._effort > _LEAST_EFFORT:
            moves = islice(nestings(rows, X, best.run.mixture, random), 2 * self._effort)
            while better := self._improved(best, moves, n_threads):
                best = better
        return best

    def _improved(self, best: _Found, starts: Iterator[Mixture], n_threads: int) -> _Found | None:
        """The first fit from these starts that beats `best`."""
        with contextlib.suppress(IllDefinedCovarianceError):
            for start in starts:
                found = self.climb(start, _SHORT, n_threads)
                if found and found.merit(_WORTHWHILE) > best.merit():
                    found = self._settled(found, n_threads)
                    if found.merit() > best.merit():
                        return found
        return None

    def seeding(
        self, kind: Covariance, k: int, number: int, goal: Goal, n_threads: int
    ) -> _Found | None:
        if (k, number) not in self._partitions:
            view = self._views[number % len(self._views)]
            random = np.random.default_rng([self._seed, k, number + 1])
            # Converged k-means gives the same few partitions again and again.
            iterations = _LLOYD_ITERATIONS if number < len(self._views) else 0
            self._partitions[k, number] = view.partition(k, random, iterations)
        return self.regroup(self._partitions[k, number], kind, goal, n_threads)

    def regroup(
        self, guide: Mixture, kind: Covariance, goal: Goal, n_threads: int
    ) -> _Found | None:
        """Climb from the groups that `guide` makes."""
        try:
            start = step(_precise(self._kmeans.rows, n_threads), guide, self._rule, kind).mixture
        except IllDefinedCovarianceError:
            return None
        return self.climb(start, goal, n_threads)

    def climb(self, start: Mixture, goal: Goal, n_threads: int) -> _Found | None:
        (run,) = converge(_precise(self._rows, n_threads), self._rule, [Run(start)], goal)
        if isinstance(run, ValueError):
            return None
        return _Found(run, self._collapsed(run.mixture))

    @staticmethod
    def best_of(options: list[_Found | None]) -> _Found:
        """The first of the best, so that rounding does not choose between copies of one fit."""
        if not any(options):
            raise IllDefinedCovarianceError
        top = max(found.merit(_TIE) for found in options if found)
        return next(found for found in options if found and found.merit() >= top)

    def _settled(self, found: _Found, n_threads: int) -> _Found:
        return self.climb(found.run.mixture, _LONGER, n_threads) or found


def _distinct(X: Array, weights: Array) -> Block:
    """Sorted, with equal rows as one, so that neither order nor repeats for weights matter."""
    order = np.lexsort(X.T[:_SORTED_COLUMNS])
    X = X[order]
    firsts = np.flatnonzero(np.append(True, (X[1:] != X[:-1]).any(axis=1)))
    return Block(X[firsts], np.add.reduceat(weights[order], firsts))


def _precise(rows: Rows, n_threads: int) -> Rows:
    """float32 would drown the small gains that decide between fits."""
    return rows.using(n_threads, FLOAT64)
