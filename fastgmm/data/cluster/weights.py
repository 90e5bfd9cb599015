"""Weights of any kind, cut where the rows are cut."""

from __future__ import annotations

from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, List, Task

from fastgmm.data.cluster.graph import Chunks, keyed, unique_name
from fastgmm.data.rows import checked_weights
from fastgmm.data.table import as_array, is_dask
from fastgmm.model.covariance import Array


def aligned(weights: Any, rows: Chunks, again: bool) -> Chunks:
    """A chunk of weights for each chunk of `rows`, whose sizes must be known.

    If they will be read `again`, weights from the client are sent once, and those of persisted rows
    are kept beside them. Either would otherwise cross the network in each iteration.
    """
    assert rows.sizes is not None
    ends = np.cumsum(rows.sizes).tolist()
    spans = list(zip([0, *ends[:-1]], ends, strict=True))
    graph, cuts = (_cut_lazy if is_dask(weights) else _cut_local)(weights, spans)
    beside, name = again and rows.persisted, unique_name("weights")
    tasks = [
        Task((name, i), _join, List(*cut), *(rows.pieces(i) if beside else ()))
        for i, cut in enumerate(cuts)
    ]
    graph = graph | keyed(tasks) | (rows.graph if beside else {})
    joined = da.Array(graph, name, (tuple(rows.sizes),), meta=np.empty(0))
    return Chunks.of(joined.persist() if beside or (again and not is_dask(weights)) else joined)


def _cut_local(weights: Any, spans: list[tuple[int, int]]) -> tuple[dict, list[list[Any]]]:
    whole = checked_weights(weights, spans[-1][1])
    assert whole is not None
    if whole.strides == (0,):  # one number for all rows
        return {}, [[Task(None, np.repeat, whole[:1], stop - start)] for start, stop in spans]
    return {}, [[DataNode(None, whole[start:stop])] for start, stop in spans]


def _cut_lazy(weights: Any, spans: list[tuple[int, int]]) -> tuple[dict, list[list[Any]]]:
    if getattr(weights, "ndim", None) != 1:
        raise ValueError(
            "A Dask sample_weight must be a series or an array of one dimension, but is "
            f"{weights!r:.80}."
        )
    own = Chunks.of(weights).counted()
    assert own.sizes is not None
    edges = np.cumsum([0, *own.sizes])
    if edges[-1] != spans[-1][1]:
        raise ValueError(
            f"sample_weight has {edges[-1]:,} values, but X has {spans[-1][1]:,} rows."
        )
    return own.graph, [
        [
            Task(None, _slice, own.pieces(i)[0], max(0, start - edges[i]), stop - edges[i])
            for i in range(edges.searchsorted(start, "right") - 1, edges.searchsorted(stop))
        ]
        for start, stop in spans
    ]


def _slice(piece: Any, start: int, stop: int) -> Array:
    return as_array(piece)[start:stop]


def _join(parts: list[Array], *beside: Any) -> Array:
    """The rows `beside` are not read. They draw this task to the worker that holds them."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0)])
