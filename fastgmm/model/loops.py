"""Iterations that stay in compiled code.

On a few thousand rows, Python's share of an iteration would be ten times the kernels'. These loops
are scripts of the same kernels that Python calls one at a time, so they give the same bits.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fastgmm.kernels import cpu, iteration, parameters
from fastgmm.kernels.calls import address
from fastgmm.kernels.driver import ALONE, ROW_IN, Script, worker
from fastgmm.kernels.iteration import CONVERGED, COUNT, GOING, JUMPED, PHASE, STATUS, TROUBLE
from fastgmm.kernels.update import maximise
from fastgmm.model.covariance import SPHERICAL, Array, Covariance
from fastgmm.model.mixture import Mixture
from fastgmm.model.passes import Plan, RowsPass, StatisticsPass
from fastgmm.model.statistics import Statistics
from fastgmm.model.tile import FLOAT64, Block

# In multiply-adds. Threads repay Python's share of an iteration only above the first. The second
# is the most between two chances for Python to see Ctrl-C.
_SMALL, _BRIEF = 2_500_000, 500_000_000
_BOUNDS = 256


def is_small(kind: Covariance, k: int, n: int, d: int, n_threads: int) -> bool:
    """Whether an iteration is best left to one compiled loop."""
    return work(kind, k, n, d) <= (_SMALL if n_threads > 1 else 20 * _SMALL)


def work(kind: Covariance, k: int, n: int, d: int) -> int:
    """Multiply-adds for an iteration: a pass, and an M-step that is worth a hundred rows."""
    return (n + 128) * (16 * d + 32 * k + 2 * k * d + 2 * kind.n_parameters(k, d))


class _Loop:
    """A script that begins with a whole pass over one block. Its owner adds the rest."""

    def __init__(self, fused: StatisticsPass, given: tuple[Array, ...], found: tuple[Array, ...]):
        self.fused, self._found, self.script = fused, found, Script()
        fused.tile.binding.aim(*given)
        self.script.add(*fused.tile.binding.step)
        self.script.add(worker(), ROW_IN[0], ALONE)
        self.script.add(*fused.reading.step)

    def repeat(self, block: Block, times: int) -> None:
        tile = self.fused.tile
        self.script.aim(tile.program.aim(tile.arrays(*block)))
        self.fused.reading.aim(tile.program.slots, *self._found)
        self.script.repeat(times)


class Seeder:
    """Greedy k-means++ (Arthur and Vassilvitskii) on n rows, with plan.k candidates a round."""

    def __init__(self, plan: Plan, n: int) -> None:
        _, trials, d, real, _ = plan
        self._fused, pitch = RowsPass(plan, "distances"), cpu.round_up(n, cpu.lanes(real))
        self._lines = lines = np.zeros((2 + trials, pitch), real)
        self._weights, self._closest, self._options = lines[0, :n], lines[1, :n], lines[2:, :n].T
        self._centres, self._scales = np.empty((trials, d)), np.empty(trials)
        self._given = np.ones(trials), np.zeros(trials), self._centres, self._scales
        self._fused.tile.binding.aim(*self._given)
        self._candidates, self._round = np.zeros(trials + 1, np.int64), Script()
        picks = self._candidates, self._candidates[trials:], np.empty(1)
        rows = lines[2], lines[0], lines[1], n, pitch
        self._round.add(iteration.seed(real), *rows, trials, ROW_IN[0], *picks)

    def n_bytes(self) -> int:
        return self._fused.n_bytes() + self._lines.nbytes

    def run(
        self, X: Array, weights: Array, unit: float, first: int, marks: Array, n_threads: int
    ) -> list[int]:
        """The rows chosen: `first`, and one for each row of `marks` but the last."""
        self._weights[...], self._closest[...] = weights, np.inf
        self._scales[...], self._candidates[...] = 1 / math.sqrt(unit), first
        candidates, chosen = self._candidates[:-1], []
        for mark in marks:
            self._centres[...] = X[candidates]
            self._fused.tile.binding.run()
            self._fused.fill(X, self._options, n_threads)
            self._round.run(mark)
            chosen.append(self._candidates[-1])
        return chosen


class Lloyd:
    """Iterations of k-means. The caller may move `centres` between runs."""

    def __init__(self, plan: Plan) -> None:
        _, k, d, _, _ = self._plan = plan
        self.centres, self.means, self.counts = np.empty((k, d)), np.empty((k, d)), np.empty(k)
        self._scales, self._state = np.empty(k), np.zeros(iteration.N_STATE)
        self._given = np.ones(k), np.zeros(k), self.centres, self._scales, self.centres
        self._found = self.counts, self.means, np.empty(k), np.empty(2), np.empty((k, d))
        self._loop = loop = _Loop(StatisticsPass(plan, None, hard=True), self._given, self._found)
        self._move = Script()
        moving = self.counts, self.means, self.centres, self._state, loop.script.left
        self._move.add(iteration.lloyd(FLOAT64), k, d, *moving)
        loop.script.add(*self._move.step)

    def n_bytes(self) -> int:
        return self._loop.fused.n_bytes() + 3 * self.centres.nbytes

    def begin(self, centres: Array, unit: float, tol: float) -> None:
        """Squared distances will be measured in `unit`. Squared shifts within `tol` end it."""
        self.centres[...], self._scales[...] = centres, 1 / math.sqrt(unit)
        self._state[iteration.TOL] = tol

    def run(self, block: Block, n_threads: int, times: int) -> tuple[int, bool]:
        """The iterations made, and whether they converged. An empty cluster ends them early."""
        state, fused, (n, d) = self._state, self._loop.fused, block.X.shape
        state[STATUS], state[COUNT] = GOING, 0
        small = is_small(SPHERICAL, self._plan.k, n, d, n_threads)
        most = max(1, _BRIEF // work(SPHERICAL, self._plan.k, n, d))
        while state[STATUS] == GOING and state[COUNT] < times:
            if small:
                self._loop.repeat(block, min(times - int(state[COUNT]), most))
            else:
                fused.tile.program.reset()
                fused.tile.binding.run(*self._given)
                fused.add(block, n_threads)
                fused.reading.run(fused.tile.program.sum(), *self._found)
                self._move.run()
        return int(state[COUNT]), bool(state[STATUS] == CONVERGED)


class _Record:
    """A mixture and the statistics that gave it, in one array, as `iteration.advance` has them."""

    def __init__(self, kind: Covariance, k: int, d: int) -> None:
        self._kind, shape = kind, kind.shape(k, d)
        shapes = (k,), (k, d), shape, (k,), shape, (k,), (2,), shape
        ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
        self.all, self.size = np.zeros(ends[-1]), ends[5]
        self._parts = [self.all[ends[i] : ends[i + 1]].reshape(s) for i, s in enumerate(shapes)]
        self.log_weights, self.means, self.covariances, self.weights = self._parts[:4]
        self.factors, self.counts, self.sums, self.scatter = self._parts[4:]

    def set(self, mixture: Mixture, statistics: Statistics | None = None) -> None:
        self.log_weights[...], self.weights[...] = mixture.log_weights, mixture.weights
        self.means[...], self.covariances[...] = mixture.means, mixture.covariances
        self.factors[...] = mixture.factors
        if statistics is not None:
            self.counts[...], self.scatter[...] = statistics.counts, statistics.scatter
            self.sums[...] = statistics.log_likelihood, statistics.entropy

    def get(self) -> tuple[Mixture, Statistics]:
        logs, means, covariances, weights, factors, counts, sums, scatter = [
            part.copy() for part in self._parts
        ]
        return (
            Mixture(self._kind, weights, means, covariances, factors, logs),
            Statistics(self._kind, counts, means, scatter, *sums.tolist()),
        )


class Ascent:
    """The course of maximum-likelihood EM from one start, with or without acceleration.

    It moves on by `sprint`, or by being given the result of an iteration from `point()`.
    """

    def __init__(self, kind: Covariance, k: int, d: int) -> None:
        self._kind, self._k, self._d, self._form = kind, k, d, kind.form(k, d)
        self._point, self._update, self._best = (_Record(kind, k, d) for _ in range(3))
        self._ridge, self._offsets = np.empty(d), np.zeros((k, d))
        self._findings, self._allowed = np.zeros(1, np.int64), np.zeros(64, np.int64)
        self._state, self._bounds = np.zeros(iteration.N_STATE), np.empty(_BOUNDS)
        self._earlier, self._loops = np.empty(2 * self._point.size), dict[Plan, _Loop]()
        self._prepare, self._judge = Script(), Script()
        self._add_assessment(self._prepare, self._point, np.zeros((k, d)))
        self._add_advance(self._judge, np.zeros(1, np.int64))

    def n_bytes(self) -> int:
        return 5 * self._best.all.nbytes + sum(x.fused.n_bytes() for x in self._loops.values())

    def begin(
        self, start: Mixture, bound: float, ridge: Array, dtype: np.dtype, tol: float, cycles: int
    ) -> None:
        """`bound` is that of the iteration that led to `start`. With `cycles`, it accelerates."""
        self._point.set(start)
        self._ridge[...], self._dtype = ridge, dtype
        self._state[...] = GOING, tol, bound, 0, cycles, 0, iteration.FIRST, -np.inf, 1
        self._adopt(Plan.of(start, dtype))
        self.bounds: list[float] = []

    @property
    def converged(self) -> bool:
        return bool(self._state[STATUS] == CONVERGED)

    def best(self) -> tuple[Mixture, Statistics]:
        """The result of the last iteration in `bounds`."""
        return self._best.get()

    def point(self) -> Mixture:
        return self._point.get()[0]

    def take(self, mixture: Mixture, statistics: Statistics) -> None:
        """Move on, with an update that is known to be accurate."""
        self._update.set(mixture, statistics)
        self._adopt(Plan.of(mixture, self._dtype))
        self._findings[0], self._state[STATUS] = self._allowed.argmax(), GOING
        self._judge.run()
        self._drain()
        if self._state[PHASE] != JUMPED:
            self._adopt(Plan.of(self.point(), self._dtype))

    def drop_jump(self) -> bool:
        """Go back, if `point()` is a jump."""
        if self._state[PHASE] != JUMPED:
            return False
        mixture, statistics = self.best()
        self.take(mixture, replace(statistics, log_likelihood=-np.inf))
        return True

    def sprint(self, block: Block, times: int) -> bool:
        """Make up to so many iterations. False if the next one needs more care."""
        if (loop := self._loops.get(self._plan)) is None:
            loop = self._loops[self._plan] = self._build(self._plan)
        most = max(1, _BRIEF // work(self._kind, self._k, *block.X.shape))
        loop.repeat(block, min(times, most, _BOUNDS))
        self._drain()
        return bool(self._state[STATUS] != TROUBLE)

    def _drain(self) -> None:
        self.bounds += self._bounds[: int(self._state[COUNT])].tolist()
        self._state[COUNT] = 0

    def _adopt(self, plan: Plan) -> None:
        self._plan, self._allowed[...] = plan, _allowed(plan, self._dtype)

    def _build(self, plan: Plan) -> _Loop:
        point, new = self._point, self._update
        loop = _Loop(
            StatisticsPass(plan, self._kind, hard=False),
            (point.weights, point.log_weights, point.means, point.factors, point.means),
            (new.counts, new.means, new.scatter, new.sums, self._offsets),
        )
        given, made = (new.counts, new.scatter), (new.weights, new.log_weights, new.covariances)
        loop.script.add(maximise(FLOAT64), self._form, *given, self._ridge, *made)
        self._add_assessment(loop.script, new, self._offsets)
        self._add_advance(loop.script, loop.script.left)
        return loop

    def _add_assessment(self, script: Script, record: _Record, offsets: Array) -> None:
        script.add(*self._kind.factoring(record.covariances, record.factors))
        mixture = record.weights, record.means, record.covariances, record.factors
        rest = offsets, np.empty(2 * self._d), self._findings
        script.add(parameters.assess(FLOAT64), self._form, *mixture, *rest)

    def _add_advance(self, script: Script, left: Array) -> None:
        script.add(
            iteration.advance(FLOAT64),
            *(self._form, self._point.size, len(self._point.all)),
            *(self._point.all, self._update.all, self._best.all, self._earlier, self._ridge),
            *(self._findings, self._allowed, worker(), address(self._prepare.job)),
            *(self._state, self._bounds, left),
        )


@lru_cache(maxsize=256)
def _allowed(plan: Plan, dtype: np.dtype) -> Array:
    """For each set of findings, whether `plan` served for that update and serves for the next."""
    return np.array(
        [
            bool(found & parameters.VALID)
            and plan.sufficed(found)
            and plan.adapted(found, dtype) == plan
            for found in range(64)
        ]
    )
