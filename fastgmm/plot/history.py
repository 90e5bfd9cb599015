"""A fit made again, one iteration at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from sklearn.utils import check_random_state

from fastgmm.data.rows import Rows
from fastgmm.estimators import validation as check
from fastgmm.estimators.base import BaseMixture
from fastgmm.fitting import rules
from fastgmm.fitting.em import Run
from fastgmm.fitting.restarts import Settings, _iterate
from fastgmm.fitting.starts import Starts
from fastgmm.model.covariance import BY_NAME

Note = TypeVar("Note")


def history(model: BaseMixture, rows: Rows, note: Callable[[Run], Note]) -> tuple[Run, list[Note]]:
    """The run that `model.fit` keeps, and a note of its start and of each step since.

    Only notes are kept, because each step of a wide model is many megabytes.
    """
    kind, k, d = BY_NAME[model.covariance_type], model.n_components, rows.n_features
    check.check_model_fits(kind, k, d)
    given, profile = model._given(kind, d), rows.profile()
    check.check_enough_rows(profile, k)
    random = check_random_state(model.random_state)
    starts = Starts(rows, profile, kind, k, random, batched=model.batch_size is not None)
    rule = model._rule(rules.ridge(model.reg_covar, profile, rows.table.dtype), starts)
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
