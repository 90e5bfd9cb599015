"""One step of EM, and the exact EM loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgmm.data.rows import Request, Rows
from fastgmm.fitting.rules import Rule
from fastgmm.model import pool
from fastgmm.model.covariance import Covariance, IllDefinedCovarianceError
from fastgmm.model.loops import Ascent, is_small
from fastgmm.model.mixture import Mixture
from fastgmm.model.passes import Measured, Plan
from fastgmm.model.statistics import Statistics
from fastgmm.model.tile import FLOAT64, Block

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


def exact_em(
    rows: Rows, rule: Rule, run: Run, tol: float, max_iter: int, singly: bool = False
) -> Iterator[Run]:
    """Yield the run as it goes on: after each iteration, unless they are short and not `singly`."""
    while not run.converged and len(run.bounds) < max_iter:
        rows.progress.task(f"iteration {len(run.bounds) + 1}")
        if singly or (later := _sprint(rows, rule, run, tol, max_iter)) is None:
            _, statistics, mixture = step(rows, run.mixture, rule)
            bound = rule.bound(statistics, mixture)
            converged = abs(bound - run.bound) < tol
            later = Run(mixture, statistics, bound, (*run.bounds, bound), converged)
        yield (run := later)


def small_block(rows: Rows, mixture: Mixture) -> Block | None:
    """The rows, if they are complete and so few that a compiled loop should make the iterations."""
    block, k = rows.only_block, len(mixture.means)
    if block is None or rows.incomplete:
        return None
    return (
        block if is_small(mixture.kind, k, len(block.X), rows.n_features, rows.n_threads) else None
    )


def _sprint(rows: Rows, rule: Rule, run: Run, tol: float, max_iter: int) -> Run | None:
    """The same iterations in a compiled loop, for as long as `step` would repeat no pass."""
    if type(rule) is not Rule or (block := small_block(rows, run.mixture)) is None:
        return None
    ascent = pool.take(Ascent, run.mixture.kind, *run.mixture.means.shape)
    ascent.begin(run.mixture, run.bound, rule.ridge, rows.dtype, tol, cycles=0)
    ascent.sprint(block, max_iter - len(run.bounds))
    later = reached(ascent, run) if ascent.bounds else None
    pool.give(ascent)
    return later


def reached(ascent: Ascent, run: Run) -> Run:
    """Where an ascent that began at `run` stands."""
    bounds = *run.bounds, *ascent.bounds
    return Run(*ascent.best(), bounds[-1], bounds, ascent.converged)


def request(rows: Rows, mixture: Mixture, hard_into: Covariance | None = None) -> Request:
    """The pass with which `step` begins."""
    kind, hard = hard_into or mixture.kind, hard_into is not None
    lanes = FLOAT64 if rows.incomplete else rows.dtype
    return Request(mixture, Plan.of(mixture, lanes), kind, hard, mixture.means)


def step(
    rows: Rows,
    mixture: Mixture,
    rule: Rule,
    hard_into: Covariance | None = None,
    blend: Callable[[Statistics], Statistics] | None = None,
    measured: Measured | None = None,
) -> Step:
    """An E-step and an M-step: the rows' statistics under `mixture`, and the update for them.

    With `hard_into`, each row goes wholly to one component, and the statistics are of that type.
    `blend` may mix them with earlier ones before the update. `measured` is the answer to `request`,
    if that is known.
    If the update shows that the sums lost digits, because a mean moved far beyond its spread or
    float32 was too coarse, the pass is made again in float64, centred on the new means.
    """
    asked, passes_left = request(rows, mixture, hard_into), _MOST_PASSES
    while True:
        passes_left -= 1
        own, offsets = measured or rows.measure([asked])[0]
        try:
            with np.errstate(all="ignore"):  # an overflow ends in a failed factorisation
                statistics = blend(own) if blend else own
                new = rule.update(statistics, rows.n_threads)
            if not passes_left or asked.plan.sufficed(new.assess(offsets)):
                return Step(own, statistics, new)
        except IllDefinedCovarianceError:
            if not passes_left and np.isfinite(own.scatter).all():
                raise
            if not passes_left:
                raise ValueError(
                    "The weighted sums of squares overflow. Scale the data or the weights."
                ) from None
        centres = np.where(np.isfinite(own.means), own.means, asked.centres)
        asked, measured = asked._replace(plan=Plan.safest(mixture), centres=centres), None
