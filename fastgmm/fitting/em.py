"""One step of EM, and the exact EM loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgmm.data.rows import Rows
from fastgmm.fitting.rules import Rule
from fastgmm.model.covariance import Covariance, IllDefinedCovarianceError
from fastgmm.model.mixture import Mixture
from fastgmm.model.passes import Plan
from fastgmm.model.statistics import Statistics
from fastgmm.model.tile import FLOAT64

_MOST_PASSES = 4  # each new centring gains up to 16 digits


@dataclass(frozen=True, eq=False)
class Chain:
    """What mini-batch EM needs to go on."""

    running: Statistics
    averaged: Statistics  # the sum behind the current model
    blocks: int  # read so far
    outliers: bool  # whether the data has any


@dataclass(frozen=True, eq=False)
class Run:
    """Where EM stands, from one start."""

    mixture: Mixture
    statistics: Statistics | None = None  # that gave the mixture, if any did
    bound: float = -np.inf
    bounds: tuple[float, ...] = ()  # one for each iteration
    converged: bool = False
    chain: Chain | None = None


class Step(NamedTuple):
    own: Statistics  # of the rows
    statistics: Statistics  # that gave the mixture
    mixture: Mixture


def exact_em(rows: Rows, rule: Rule, run: Run, tol: float, max_iter: int) -> Iterator[Run]:
    """Yield the run after each iteration."""
    while not run.converged and len(run.bounds) < max_iter:
        rows.progress.task(f"iteration {len(run.bounds) + 1}")
        _, statistics, mixture = step(rows, run.mixture, rule)
        bound = rule.bound(statistics, mixture)
        run = Run(mixture, statistics, bound, (*run.bounds, bound), abs(bound - run.bound) < tol)
        yield run


def step(
    rows: Rows,
    mixture: Mixture,
    rule: Rule,
    hard_into: Covariance | None = None,
    blend: Callable[[Statistics], Statistics] | None = None,
) -> Step:
    """An E-step and an M-step: the rows' statistics under `mixture`, and the update for them.

    With `hard_into`, each row goes wholly to one component, and the statistics are of that type.
    `blend` may mix them with earlier ones before the update.
    If the update shows that the sums lost digits, because a mean moved far beyond its spread or
    float32 was too coarse, the pass is made again in float64, centred on the new means.
    """
    plan, centres, passes_left = Plan.of(mixture, rows.dtype), mixture.means, _MOST_PASSES
    while True:
        passes_left -= 1
        kind, hard = hard_into or mixture.kind, hard_into is not None
        own, offsets = rows.statistics(mixture, plan, kind, hard, centres)
        try:
            with np.errstate(all="ignore"):  # an overflow ends in a failed factorisation
                statistics = blend(own) if blend else own
                new = rule.update(statistics, rows.n_threads)
            narrow_enough = plan.real == FLOAT64 or new.suits_float32
            if not passes_left or (narrow_enough and new.tolerates(offsets, plan.real)):
                return Step(own, statistics, new)
        except IllDefinedCovarianceError:
            if not passes_left and np.isfinite(own.scatter).all():
                raise
            if not passes_left:
                raise ValueError(
                    "The weighted sums of squares overflow. Scale the data or the weights."
                ) from None
        centres = np.where(np.isfinite(own.means), own.means, centres)
        plan = Plan.safest(mixture)
