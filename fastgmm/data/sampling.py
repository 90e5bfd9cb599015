"""The sample of rows that starts are made from."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastgmm.data.rows import Profile, Rows
from fastgmm.model.covariance import Array
from fastgmm.model.tile import Block

_LEAST_ROWS, _MOST_ROWS, _MOST_BYTES = 50_000, 100_000, 128 << 20


def sample_size(d: int, k: int) -> int:
    """100,000 rows, or down to half of that where rows are so wide that memory would suffer."""
    return max(_LEAST_ROWS, min(_MOST_ROWS, _MOST_BYTES // (8 * d)), 4 * k)


def sample(rows: Rows, profile: Profile, size: int, seed: int) -> Block:
    """All rows of positive weight if there are at most `size`, and otherwise a weighted sample.

    One row is drawn from each of `size` stretches of equal weight, so sorted data is covered
    evenly. It carries the weight of the stretches that drew it. `profile` is `rows.profile()`.
    """
    if profile.n_positive <= size:
        return Block.join(rows.total(_all_positive))
    stretch = profile.total / size
    marks = (np.arange(size) + np.random.RandomState(seed).uniform(size=size)) * stretch
    return Block.join(rows.total(partial(_draw, marks, stretch)))


def _draw(marks: Array, stretch: float, rows: Rows) -> list[Block]:
    """The rows in which `marks` fall, with rows laid end to end and as long as they weigh."""
    size = min(len(marks), rows.table.n_rows or len(marks))
    kept, times = np.empty((size, rows.n_features), rows.table.dtype), np.empty(size)
    filled, before = 0, rows.table.weight_before
    for X, weights in rows.blocks():
        ends = None if weights is None else before + weights.cumsum()
        after = before + len(X) if ends is None else ends[-1]
        here = marks[slice(*marks.searchsorted([before, after]))]
        drawn = (
            (here - before).astype(np.intp) if ends is None else ends.searchsorted(here, "right")
        )
        index, counts = np.unique(drawn, return_counts=True)
        stop = filled + len(index)
        kept[filled:stop], times[filled:stop] = X[index], counts
        filled, before = stop, after
    return [Block(kept[:filled], times[:filled] * stretch)]


def _all_positive(rows: Rows) -> list[Block]:
    return [_positive(block) for block in rows.blocks()]


def _positive(block: Block) -> Block:
    X, weights = block
    return (
        block if weights is None or weights.all() else Block(X[weights > 0], weights[weights > 0])
    )
