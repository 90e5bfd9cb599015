"""Filling the holes of rows, wherever they live, and of data frames."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fastgmm.data import scoring
from fastgmm.data.rows import Rows
from fastgmm.data.table import Sliced, as_array, by_position
from fastgmm.model import pool
from fastgmm.model.covariance import Array
from fastgmm.model.incomplete import ImputingPass
from fastgmm.model.mixture import Mixture
from fastgmm.model.passes import Plan
from fastgmm.model.tile import Block


def impute(rows: Rows, mixture: Mixture, spreads: bool, source: Any = None) -> tuple[Any, ...]:
    """The rows with conditional means in their holes and, if `spreads`, standard deviations.

    They are lazy if the rows are, and data frames if the rows' `source` is one.
    """
    scoring.check_features(rows, mixture)
    d, framed = rows.n_features, source is not None and rows.table.names is not None
    if framed and rows.table.remote:
        tasks = [partial(_partition, mixture, rows.table.dtype, s) for s in range(1 + spreads)]
        return tuple(source.map_partitions(task, meta=task(source._meta)) for task in tasks)
    like = np.empty((0, d * (1 + spreads)), rows.table.dtype)
    out = rows.each(partial(_impute, mixture, like), like)
    filled, deviations = out[:, :d], out[:, d:]
    if framed:
        filled = _framed(source, filled, _columns_with_holes(source))
        deviations = _framed(source, deviations, range(d * spreads), own_types=False)
    return (filled, deviations)[: 1 + spreads]


def _impute(mixture: Mixture, like: Array, rows: Rows) -> Array:
    n_rows, width, start, parts = rows.table.n_rows, like.shape[1], 0, []
    fused = pool.take(ImputingPass, Plan.safest(mixture), width > rows.n_features)
    fused.bind(mixture)
    whole = None if n_rows is None else np.empty((n_rows, width), like.dtype)
    for X, _ in rows.blocks():
        out = np.empty((len(X), width), like.dtype) if whole is None else whole[start:][: len(X)]
        if not fused.fill(X, out, rows.block_threads):
            _check_reach(rows, mixture, X, start)
        parts.append(out)
        start += len(X)
    pool.give(fused)
    return np.concatenate(parts) if whole is None else whole


def _check_reach(rows: Rows, mixture: Mixture, X: Array, first_row: int) -> None:
    """Refuse an incomplete row whose distances all overflow: nothing weighs its components."""
    rows.check_finite(X, first_row)
    scores = scoring.collect(rows.of(Block(X.astype(np.float64))), mixture, "scores")
    for row in np.flatnonzero(np.isinf(scores) & np.isnan(X).any(axis=1))[:1]:
        column = int(np.nanargmax(np.abs(X[row])))
        raise ValueError(
            f"{rows.table.locate(first_row + row, column)}: {X[row, column]:g} is too far from "
            "every component to fill the row's holes by."
        )


def _partition(mixture: Mixture, dtype: np.dtype, spreads: int, frame: Any) -> Any:
    """One result for a part of a Dask data frame. Its types cannot depend on where holes are."""
    d = frame.shape[1]
    out = np.empty((0, d * (1 + spreads)), dtype)
    if len(frame):
        rows = Rows(Sliced(frame, dtype), None, 1)
        rows.allow_nan = True
        out = _impute(mixture, out, rows)
    if spreads:
        return _framed(frame, out[:, d:], range(d), own_types=False)
    solid = [isinstance(own, np.dtype) and own.kind in "iub" for own in frame.dtypes]
    return _framed(frame, out, [j for j in range(d) if not solid[j]])


def _column(frame: Any, j: int) -> Any:
    return frame.column(j) if hasattr(frame, "set_column") else by_position(frame)[:, j]


def _columns_with_holes(frame: Any) -> list[int]:
    columns = (as_array(_column(frame, j)).astype(float, copy=False) for j in range(frame.shape[1]))
    return [j for j, values in enumerate(columns) if np.isnan(values).any()]


def _framed(frame: Any, values: Array, columns: Any, own_types: bool = True) -> Any:
    """A copy of a pandas, Polars or Arrow frame that has `values` in these columns.

    With `own_types`, a column of floats keeps its type, and a nullable one stays nullable.
    """
    pandas = hasattr(frame, "isetitem")
    out = frame.copy() if pandas else frame[:]
    for j in columns:
        old, new = _column(frame, j), values[:, j].copy()
        if own_types and pandas:
            floats, plain = old.dtype.kind == "f", isinstance(old.dtype, np.dtype)
            new = old._constructor(new, index=old.index)
            new = new.astype(old.dtype if floats else values.dtype if plain else "Float64").array
        elif own_types and str(getattr(old, "type", None) or old.dtype) in ("float", "Float32"):
            new = new.astype(np.float32)
        if pandas:
            out.isetitem(j, new)
        elif hasattr(out, "set_column"):
            out = out.set_column(j, out.column_names[j], [new])
        else:
            out = out.with_columns(type(old)(old.name, new))
    return out
