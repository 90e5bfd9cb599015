"""A whole fit: EM from several starts, of which the best is kept."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from fastgmm.fitting.checkpoint import Checkpoint, Search
from fastgmm.fitting.em import Run, exact_em
from fastgmm.fitting.minibatch import minibatch_em
from fastgmm.fitting.rules import Rule
from fastgmm.fitting.starts import Given, Starts

# It is shown each start, which has no bounds yet, and then each step from it.
Watch = Callable[[Run], None]


@dataclass(frozen=True)
class Settings:
    method: str
    given: Given
    warm: Run | None  # the only start, if there is one
    n_init: int
    tol: float
    max_iter: int
    batch_size: int | str | None
    watch: Watch | None = None


def best_run(starts: Starts, rule: Rule, settings: Settings, checkpoint: Checkpoint | None) -> Run:
    """The run with the highest bound."""
    search, progress = checkpoint.resume() if checkpoint else Search(), starts.rows.progress
    while search.start < (1 if settings.warm else settings.n_init):
        progress.begin(search.start)
        run = search.run or settings.warm or starts.make(settings.method, settings.given, rule)
        if settings.watch:
            settings.watch(run)
        for latest in _iterate(starts, rule, run, settings):
            progress.iterations(latest.bounds, len(run.bounds), run.bound)
            run = latest
            if settings.watch:
                settings.watch(run)
            if checkpoint:
                checkpoint.save(replace(search, run=run))
        progress.end(run.converged, run.bound)
        best = search.best if search.best and search.best.bound >= run.bound else run
        may_be_stuck = settings.method == "random" and not (settings.warm or search.parted)
        if may_be_stuck and settings.given.means is None and (parted := starts.escape(run, rule)):
            search = Search(search.start, parted, True, best)
        else:
            search = Search(search.start + 1, best=best)
    if checkpoint:
        checkpoint.save(search, final=True)
    assert search.best is not None
    return replace(search.best, chain=None)


def _iterate(starts: Starts, rule: Rule, run: Run, settings: Settings) -> Iterator[Run]:
    limits = settings.tol, settings.max_iter
    if settings.batch_size is None:
        return exact_em(starts.rows, rule, run, *limits, singly=settings.watch is not None)
    size = None if isinstance(settings.batch_size, str) else int(settings.batch_size)
    return minibatch_em(
        starts.rows, starts.profile, starts.sample, rule, run, size, starts.seed, *limits
    )
