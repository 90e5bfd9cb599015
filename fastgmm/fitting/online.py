"""EM on an endless stream, a chunk at a time.

The model comes from the sum of all chunks' statistics, so every row counts the same. If that sum
also shared out the next chunk, early mistakes would take nearly for ever to wash out. A second sum
with a short memory does that instead, as in mini-batch EM.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastgmm.data.rows import Profile, Rows
from fastgmm.data.sampling import sample, sample_size
from fastgmm.fitting.em import Run, step
from fastgmm.fitting.rules import ridge
from fastgmm.fitting.state import Backlog, Fitted
from fastgmm.model.covariance import Covariance
from fastgmm.model.mixture import Mixture
from fastgmm.model.statistics import Statistics
from fastgmm.model.tile import Block

_GROWTH = 0.5  # the short memory grows as this power of the rows seen
_FLOOR = 0.01  # of an even share: forgetting leaves a component this much, so that it can return
_BACKLOG_NUMBERS = 1 << 22


def warm_up_rows(kind: Covariance, k: int, d: int) -> int:
    """Rows that are enough for a start."""
    wanted = max(100 * k, 2 * (kind.n_parameters(k, d) + k * d))
    return max(2 * k, min(wanted, _BACKLOG_NUMBERS // d))


def warm_up(
    rows: Rows,
    profile: Profile,
    backlog: Backlog | None,
    kind: Covariance,
    k: int,
    fit: Callable[[Rows], Fitted],
) -> tuple[Fitted | None, Backlog | None]:
    """Add a chunk to the first rows of a stream, and fit them anew whenever they have doubled.

    Returns the new fit, if one was made, and the backlog, if it is still needed.
    """
    enough, d = warm_up_rows(kind, k, rows.n_features), rows.n_features
    X, weights = sample(rows, profile, max(enough, sample_size(d, k)), seed=0)
    chunk = Block(
        np.array(X, rows.table.dtype), np.ones(len(X)) if weights is None else weights.copy()
    )
    pool = chunk if backlog is None else Block.join([Block(backlog.X, backlog.weights), chunk])
    assert pool.weights is not None
    count, next_fit = len(pool.X), max(2, k) if backlog is None else backlog.next_fit
    if count < min(next_fit, enough):
        return None, Backlog(pool.X, pool.weights, next_fit)
    fitted = fit(rows.of(pool))
    if len(X) < profile.n_positive:  # the fit saw a sample, but the sums must have every row
        earlier = None if backlog is None else rows.of(Block(backlog.X, backlog.weights))
        fitted = _recount(fitted, rows, profile, earlier)
    return fitted, Backlog(pool.X, pool.weights, 2 * count) if count < enough else None


def _recount(fitted: Fitted, rows: Rows, profile: Profile, earlier: Rows | None) -> Fitted:
    assert fitted.rule is not None
    mixture, rule = fitted.run.mixture, fitted.rule
    _, statistics, new = step(rows, mixture, rule)
    if earlier is not None:
        _, statistics, new = step(earlier, mixture, rule, blend=statistics.__add__)
        profile += earlier.profile()
    return replace(
        fitted, run=replace(fitted.run, mixture=new, statistics=statistics), profile=profile
    )


def adopt(mixture: Mixture, chunk: Profile) -> tuple[Statistics, Profile]:
    """Statistics for a model that has none: as if it had just warmed up on rows like these."""
    (k, d), kind = mixture.means.shape, mixture.kind
    n = warm_up_rows(kind, k, d)
    counts = mixture.weights * (n * chunk.total / chunk.n_positive)
    statistics = Statistics(
        kind, counts, mixture.means, mixture.covariances * kind.per_scatter(counts)
    )
    return statistics, replace(chunk, n_rows=n, n_positive=n, total=statistics.total)


def absorb(
    fitted: Fitted, rows: Rows, chunk: Profile, reg_covar: float | str, half_life: float | None
) -> Fitted:
    """The fit after one more chunk."""
    run, before = fitted.run, fitted.profile
    assert fitted.rule is not None and run.statistics is not None and before is not None
    profile = before + chunk
    rule = replace(fitted.rule, ridge=ridge(reg_covar, profile, fitted.dtype))
    kept, recent = run.statistics, fitted.recent or run.statistics
    guide = run.mixture
    if fitted.recent is not None:
        guide = rule.update(recent * (kept.total / recent.total), rows.n_threads)
    least = warm_up_rows(guide.kind, *guide.means.shape)
    memory = least * (profile.n_positive / least) ** _GROWTH * profile.total / profile.n_positive
    if half_life is not None:
        kept = _fade(kept, 0.5 ** (chunk.total / half_life), chunk.total)
        memory = min(memory, half_life / math.log(2))
    own, statistics, mixture = step(rows, guide, rule, blend=kept.__add__)
    recent = _fade(recent, min(1.0, memory / recent.total), chunk.total) + own
    bound = rule.bound(statistics, mixture)
    new = Run(mixture, statistics, bound, (bound,), run.converged)
    return Fitted(new, fitted.dtype, rule, profile, recent)


def _fade(statistics: Statistics, factor: float, coming: float) -> Statistics:
    """Forget, but leave a component without new rows its place, its shape and a little weight."""
    counts = statistics.counts
    floor = _FLOOR * (factor * statistics.total + coming) / len(counts)
    left = np.maximum(factor * counts, np.minimum(counts, floor))
    return statistics.recounted(left)
