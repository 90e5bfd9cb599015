"""A fit made again, one iteration at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from sklearn.base import clone
from sklearn.utils import check_random_state

from fastgmm.data.rows import Rows
from fastgmm.estimators.base import BaseMixture
from fastgmm.fitting.em import Run
from fastgmm.fitting.restarts import Settings, _iterate
from fastgmm.fitting.starts import Starts

Note = TypeVar("Note")


def history(model: BaseMixture, rows: Rows, note: Callable[[Run], Note]) -> tuple[Run, list[Note]]:
    """The run that `model.fit` keeps, and a note of its start and of each step since.

    Only notes are kept, because each step of a wide model is many megabytes.
    """
    # A fit of no iterations checks all that `fit` does, and sets up the same M-step.
    trial = clone(model).set_params(max_iter=0, n_init=1)._fit(rows, batch_size=model.batch_size)
    rule, kind, random = trial.rule, trial.run.mixture.kind, check_random_state(model.random_state)
    given, batched = model._given(kind, rows.n_features), model.batch_size is not None
    starts = Starts(rows, trial.profile, kind, model.n_components, random, batched)
    settings = Settings(model.init_params, given, None, 1, model.tol, 0, model.batch_size)

    def follow(run: Run) -> tuple[Run, list[Note]]:
        notes = [note(run)]
        for limit in range(1, model.max_iter + 1):  # small fits take many iterations in one stride
            for run in _iterate(starts, rule, run, replace(settings, max_iter=limit)):  # noqa: B020
                notes.append(note(run))
            if run.converged:
                break
        return run, notes

    def attempts() -> Iterator[tuple[Run, list[Note]]]:
        for _ in range(model.n_init):
            yield (attempt := follow(starts.make(model.init_params, given, rule)))
            may_be_stuck = model.init_params == "random" and given.means is None
            if may_be_stuck and (parted := starts.escape(attempt[0], rule)):
                yield follow(parted)

    return max(attempts(), key=lambda attempt: attempt[0].bound)
