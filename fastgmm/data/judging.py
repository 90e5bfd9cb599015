"""The detector's passes over rows, wherever they live."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fastgmm.data import scoring
from fastgmm.data.atomic import PathLike
from fastgmm.data.rows import Rows, check_total_weight
from fastgmm.model.covariance import Array
from fastgmm.model.mixture import Mixture
from fastgmm.model.reasons import REASON, reasons
from fastgmm.model.summary import CAPACITY, Summary
from fastgmm.model.verdicts import Labelled

Convert = Callable[[Array], Array]  # from scores to a result for each

_BRACKET = 0.02  # of a quantile's rank: several times a summary's error
_BRACKET_CAPACITY = 1 << 20


def distribution(rows: Rows, mixture: Mixture, q: float) -> tuple[Summary, float]:
    """A summary of the rows' scores, and their `q` quantile.

    Where the summary is not exact, it brackets the quantile, and a second pass keeps the scores
    in that bracket. So the quantile is exact up to q * n = 26 million, in bounded memory.
    """
    summary = rows.total(partial(_summary, mixture, (-np.inf, np.inf), CAPACITY))
    check_total_weight(summary.n_rows)
    if summary.n_rows <= CAPACITY:
        return summary, summary.quantile(q)
    margin = _BRACKET * q + 2 / summary.n_rows
    bracket = summary.quantile(max(q - margin, 0)), summary.quantile(min(q + margin, 1))
    return summary, rows.total(partial(_summary, mixture, bracket, _BRACKET_CAPACITY)).quantile(q)


def labelled(rows: Rows, mixture: Mixture, anomalous: Array) -> Labelled:
    scores, weights = np.asarray(rows.each(partial(_weighted, mixture), np.empty((0, 2)))).T
    check_total_weight(weights.sum())
    return Labelled.of(scores, weights, anomalous)


def converted(rows: Rows, mixture: Mixture, convert: Convert, path: PathLike | None) -> Array:
    """A result for each row, from its score. With a `path`, it is written there and mapped."""
    like = convert(np.empty(0, rows.table.dtype))
    if path is None:
        return rows.each(partial(_converted, mixture, convert), like)
    return scoring.write(rows, mixture, "scores", path, convert)


def explained(rows: Rows, mixture: Mixture, names: Array, top: int) -> Array:
    return rows.each(partial(_explained, mixture, names, top), np.empty((0, top), REASON))


def _summary(mixture: Mixture, bracket: tuple[float, float], capacity: int, rows: Rows) -> Summary:
    summary = Summary.of(np.empty(0), None, capacity)
    for (_, weights), scores in scoring.results(rows, mixture, "scores"):
        summary += Summary.of(np.clip(scores.astype(np.float64), *bracket), weights, capacity)
    return summary


def _weighted(mixture: Mixture, rows: Rows) -> Array:
    parts = [
        np.column_stack([scores, np.ones(len(scores)) if weights is None else weights])
        for (_, weights), scores in scoring.results(rows, mixture, "scores")
    ]
    return np.concatenate(parts)


def _converted(mixture: Mixture, convert: Convert, rows: Rows) -> Array:
    return convert(scoring.collect(rows, mixture, "scores"))


def _explained(mixture: Mixture, names: Array, top: int, rows: Rows) -> Array:
    checked = scoring.results(rows, mixture, "scores")
    return np.concatenate([reasons(mixture, block.X, names, top) for block, _ in checked])
