"""Maximum-likelihood EM with SQUAREM, from several starts that share each read of the rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fastgmm.data.rows import Rows
from fastgmm.fitting.em import Run, reached, request, small_block, step
from fastgmm.fitting.rules import Rule
from fastgmm.model import pool
from fastgmm.model.loops import Ascent
from fastgmm.model.mixture import Mixture
from fastgmm.model.passes import Measured


class Goal(NamedTuple):
    """A run has converged when so many `cycles` of up to three iterations each gain under `tol`."""

    tol: float
    cycles: int
    max_iter: int


def converge(rows: Rows, rule: Rule, starts: Sequence[Run], goal: Goal) -> list[Run | ValueError]:
    """Where each start leads, or the error that ended it."""
    courses = [_Course(rows, rule, start, goal) for start in starts]
    reads = 0
    while going := [course for course in courses if course.needs_a_pass()]:
        reads += 1
        rows.progress.task(f"iteration {reads}, {len(going)} of {len(starts)} models")
        points = [course.ascent.point() for course in going]
        answers = rows.measure([request(rows, point) for point in points])
        for course, point, answer in zip(going, points, answers, strict=True):
            course.take(point, answer)
    return [course.finish() for course in courses]


class _Course:
    def __init__(self, rows: Rows, rule: Rule, start: Run, goal: Goal) -> None:
        self._rows, self._rule, self._start, self._most = rows, rule, start, goal.max_iter
        self._block = small_block(rows, start.mixture)
        self._error: ValueError | None = None
        self.ascent = pool.take(Ascent, start.mixture.kind, *start.mixture.means.shape)
        self.ascent.begin(start.mixture, start.bound, rule.ridge, rows.dtype, goal.tol, goal.cycles)

    def needs_a_pass(self) -> bool:
        """Go as far as a compiled loop can, and say whether there is more to do."""
        ascent = self.ascent
        while not (self._error or ascent.converged) and len(ascent.bounds) < self._most:
            left = self._most - len(ascent.bounds)
            if self._block is None or not ascent.sprint(self._block, left):
                return True
        return False

    def take(self, point: Mixture, measured: Measured) -> None:
        try:
            made = step(self._rows, point, self._rule, measured=measured)
        except ValueError as error:
            self._error = None if self.ascent.drop_jump() else error
        else:
            self.ascent.take(made.mixture, made.statistics)

    def finish(self) -> Run | ValueError:
        outcome = self._error or reached(self.ascent, self._start)
        pool.give(self.ascent)
        return outcome
