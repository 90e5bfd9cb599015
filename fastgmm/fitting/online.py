"""EM on an endless stream, a chunk at a time.

The model comes from the sum of all chunks' statistics, so every row counts the same. If that sum
also shared out the next chunk, early mistakes would take nearly for ever to wash out. A second sum
with a short memory does that instead, as in mini-batch EM.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fastgmm.data.rows import Profile, Rows
from fastgmm.data.sampling import sample, sample_size
from fastgmm.fitting.em import Run, step
from fastgmm.fitting.minibatch import rows_per_shape
from fastgmm.fitting.rules import ridge
from fastgmm.fitting.state import Backlog, Fitted, Window
from fastgmm.model.covariance import Covariance
from fastgmm.model.mixture import Mixture
from fastgmm.model.statistics import Statistics
from fastgmm.model.tile import Block

_GROWTH = 0.5  # the short memory grows as this power of the rows seen
_LEAST_SHARE = 1e-6  # of a cluster that has gone, so that its rows find it when they return
_LONG, _LEAST_PIECE = 4, 256  # half-lives; rows
_BACKLOG_NUMBERS = 1 << 22


def warm_up_rows(kind: Covariance, k: int, d: int) -> int:
    """Rows that are enough for a start."""
    wanted = max(100 * k, 2 * (kind.n_parameters(k, d) + k * d))
    return max(2 * k, min(wanted, _BACKLOG_NUMBERS // d))


def parts(
    rows: Rows, profile: Profile, half_life: float | None, has_model: bool
) -> Iterator[tuple[Rows, Profile]]:
    """The chunk or, if its own first rows should have faded by its end, its pieces in order."""
    if not profile.n_positive:
        return
    if half_life is None or profile.total <= _LONG * half_life or profile.n_rows <= _LEAST_PIECE:
        yield rows, profile
        return
    if rows.table.remote:
        raise ValueError(
            f"This Dask collection is over {_LONG} half-lives long, so partial_fit would have to "
            "bring its rows to the client in order. Pass shorter pieces, such as its partitions."
        )
    if not has_model:  # the start should see all of a first chunk
        yield rows, profile
    size = max(_LEAST_PIECE, int(half_life / 2 * profile.n_rows / profile.total))
    for piece in (rows.of(piece) for block in rows.blocks() for piece in block.split(size)):
        if (its_profile := piece.profile()).n_positive:
            yield piece, its_profile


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
    blank = rows.allow_nan and np.isnan(pool.X).all(axis=0).any()  # its values may yet come
    if count < (enough if blank else min(next_fit, enough)):
        return None, Backlog(pool.X, pool.weights, next_fit)
    if blank:  # only the chunk knows the names
        rows.check_columns(rows.of(pool).profile())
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
    whole = Window(run.statistics, run.statistics.counts)
    kept, recent, guide = fitted.kept or whole, fitted.recent or whole, run.mixture
    if fitted.recent is not None:
        scale = kept.statistics.total / recent.statistics.total
        guide = _weigh(rule.update(recent.statistics * scale, rows.n_threads), recent)
    row, least = profile.total / profile.n_positive, warm_up_rows(guide.kind, *guide.means.shape)
    memory, floor = (
        row * least * (profile.n_positive / least) ** _GROWTH,
        row * rows_per_shape(guide),
    )
    if half_life is not None:
        kept = _fade(kept, 0.5 ** (chunk.total / half_life), floor)
        memory = min(memory, half_life / math.log(2))
    recent = _fade(recent, min(1.0, memory / recent.shares.sum()), floor)
    own, statistics, mixture = step(rows, guide, rule, blend=kept.statistics.__add__)
    kept = Window(statistics, kept.shares + own.counts)
    recent = Window(recent.statistics + own, recent.shares + own.counts)
    bound = rule.bound(statistics, mixture)
    new = Run(_weigh(mixture, kept), statistics, bound, (bound,), run.converged)
    return Fitted(new, fitted.dtype, rule, profile, kept, recent)


def _fade(window: Window, factor: float, floor: float) -> Window:
    """Forget, but leave each component's place and shape the weight `floor`, if they had that."""
    counts = window.statistics.counts
    left = np.maximum(factor * counts, np.minimum(counts, floor))
    return Window(window.statistics.recounted(left), factor * window.shares)


def _weigh(mixture: Mixture, window: Window) -> Mixture:
    """Take out of the weights what only the floor has kept there.

    An absent cluster's component would otherwise live on its neighbours' tails, and drift there.
    """
    counts, shares = window.statistics.counts, window.shares
    shares = np.maximum(shares, _LEAST_SHARE * shares.sum())
    weights = mixture.weights * np.divide(
        shares, counts, out=np.ones_like(counts), where=counts > shares
    )
    weights /= weights.sum()
    log_weights = mixture.log_weights + np.log(weights / mixture.weights)
    return replace(mixture, weights=weights, log_weights=log_weights)
