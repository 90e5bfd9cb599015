"""A whole fit: EM from several starts, of which the best is kept."""

from __future__ import annotations

from dataclasses import dataclass

from fastgmm.data.rows import Rows
from fastgmm.fitting.em import Run, exact_em
from fastgmm.fitting.rules import Rule
from fastgmm.fitting.starts import Given, Starts


@dataclass(frozen=True)
class Settings:
    method: str
    given: Given
    n_init: int
    tol: float
    max_iter: int


def best_run(rows: Rows, rule: Rule, starts: Starts, settings: Settings, warm: Run | None) -> Run:
    """The run with the highest bound: from `warm` alone, or from each of `n_init` starts."""

    def converge(run: Run) -> Run:
        for latest in exact_em(rows, rule, run, settings.tol, settings.max_iter):
            rows.progress.iteration(len(latest.bounds), latest.bound - run.bound)
            run = latest
        return run

    best = None
    for number in range(1 if warm else settings.n_init):
        rows.progress.begin(number)
        run = converge(warm or starts.make(settings.method, settings.given, rule))
        if settings.method == "random" and not warm and (parted := starts.escape(run, rule)):
            run = max(run, converge(parted), key=lambda run: run.bound)
        rows.progress.end(run.converged, run.bound)
        if best is None or run.bound > best.bound:
            best = run
    assert best is not None
    return best
