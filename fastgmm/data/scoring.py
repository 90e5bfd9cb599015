"""Results for each row, and their totals."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.lib import format as npy

from fastgmm.data.atomic import PathLike, replacing
from fastgmm.data.rows import Request, Rows, check_total_weight
from fastgmm.kernels.posterior import lowest
from fastgmm.model.covariance import Array
from fastgmm.model.mixture import Mixture
from fastgmm.model.passes import Output, Plan, RowsPass
from fastgmm.model.tile import FLOAT64, Block

_FAR = 1e8  # in units of the mixture's extent: beyond it, only a row's direction matters


def _empty(n: int, rows: Rows, mixture: Mixture, output: Output) -> Array:
    shape = (n,) if output in ("scores", "labels") else (n, len(mixture.means))
    return np.empty(shape, np.int64 if output == "labels" else rows.table.dtype)


def _check_features(rows: Rows, mixture: Mixture) -> None:
    if rows.n_features != mixture.means.shape[1]:
        raise ValueError(
            f"X has {rows.n_features} features, but means_ has {mixture.means.shape[1]}."
        )


def results(
    rows: Rows, mixture: Mixture, output: Output, whole: Array | None = None
) -> Iterator[tuple[Block, Array]]:
    """Each block with its results, which are written into `whole` if that is given."""
    _check_features(rows, mixture)
    fused = RowsPass(Plan.of(mixture, rows.dtype), output)
    fused.bind(mixture)
    start = 0
    for block in rows.blocks():
        n = len(block.X)
        out = _empty(n, rows, mixture, output) if whole is None else whole[start : start + n]
        if not fused.fill(block.X, out, rows.block_threads):
            rows.check_finite(block.X, start)
            _fill_far(block.X, mixture, output, out, rows.n_threads)
        yield block, out
        start += n


def collect(rows: Rows, mixture: Mixture, output: Output) -> Array:
    """The results for all rows; lazy if the rows are."""
    _check_features(rows, mixture)
    return rows.each(partial(_collect, mixture, output), _empty(0, rows, mixture, output))


def _collect(mixture: Mixture, output: Output, rows: Rows) -> Array:
    n_rows = rows.table.n_rows
    if n_rows is None:
        return np.concatenate([out for _, out in results(rows, mixture, output)])
    whole = _empty(n_rows, rows, mixture, output)
    for _ in results(rows, mixture, output, whole):
        pass
    return whole


def write(rows: Rows, mixture: Mixture, output: Output, path: PathLike) -> Array:
    """Stream the results into a `.npy` file, and map it."""
    if rows.table.remote:
        raise ValueError(
            "out would bring a result for every row of a Dask collection to the client. Leave it "
            "out, and store the lazy result with to_zarr or dask.array.to_npy_stack."
        )
    path = os.path.expanduser(path)
    if rows.table.includes(path):
        raise ValueError(f"out={path!r} would overwrite the rows that are being read.")
    with replacing(path) as file:
        none = _empty(0, rows, mixture, output)
        header, n_rows = npy.header_data_from_array_1_0(none), 0
        npy.write_array_header_1_0(file, header)  # it is padded to leave room for any row count
        for _, out in results(rows, mixture, output):
            file.write(out.data)
            n_rows += len(out)
        file.seek(0)
        npy.write_array_header_1_0(file, header | {"shape": (n_rows, *none.shape[1:])})
    return np.load(path, mmap_mode="r")


def log_likelihood(rows: Rows, mixture: Mixture) -> tuple[float, float]:
    """The weighted sum of the rows' log-densities, and the sum of their weights."""
    totals, weights = zip(*rows.total(partial(_log_likelihood, mixture)), strict=True)
    check_total_weight(sum(weights))
    return sum(totals), sum(weights)


def _log_likelihood(mixture: Mixture, rows: Rows) -> list[tuple[float, float]]:
    total = weight = 0.0
    for (_, weights), scores in results(rows, mixture, "scores"):
        if weights is not None:
            scores = np.where(weights > 0, scores, 0.0) * weights
        with np.errstate(over="ignore"):
            total += float(scores.sum())
        weight += len(scores) if weights is None else float(weights.sum())
    return [(total, weight)]


def likelihoods(rows: Rows, mixtures: Sequence[Mixture]) -> list[tuple[float, float]]:
    """For rows known to be valid, from one read: the log-likelihood under each mixture, and that of
    the rows together with their likeliest labels.
    """
    requests = [
        Request(mixture, Plan.of(mixture, FLOAT64), None, hard, mixture.means)
        for mixture in mixtures
        for hard in (False, True)
    ]
    found = [answer.statistics for answer in rows.measure(requests)]
    return [  # a hard pass leaves out the greatest constant
        (soft.log_likelihood, hard.log_likelihood + hard.total * float(mixture.constants.max()))
        for mixture, soft, hard in zip(mixtures, found[::2], found[1::2], strict=True)
    ]


def _fill_far(X: Array, mixture: Mixture, output: Output, out: Array, n_threads: int) -> None:
    """Results for finite rows of which some are so far away that their distances overflowed."""

    def fill(X: Array, output: Output, out: Array) -> Array:
        fused = RowsPass(Plan.of(mixture, FLOAT64), output)
        fused.bind(mixture)
        fused.fill(X, out, n_threads)
        return out

    fill(X, output, out)
    lost = fill(X, "scores", np.empty(len(X))) <= lowest(FLOAT64)
    if output in ("scores", "distances"):
        out[lost] = -np.inf if output == "scores" else np.inf
    elif lost.any():
        spread = np.sqrt(mixture.kind.variances(mixture.covariances).max())
        extent = spread + np.abs(mixture.means - mixture.origin).max()
        direction = X[lost] / 2 - mixture.origin / 2
        direction /= np.abs(direction).max(axis=1, keepdims=True)
        nearer = np.ascontiguousarray(mixture.origin + _FAR * extent * direction)
        out[lost] = fill(nearer, output, out[lost])
