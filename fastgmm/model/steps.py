"""The steps that passes are made of: each adds a kernel to a tile, with its operands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastgmm.kernels import distances, moments
from fastgmm.kernels.driver import Relative
from fastgmm.model.tile import FLOAT64, Block, Tile

Reader = Callable[[np.ndarray], np.ndarray]  # from the totals of a pass


class Moments(NamedTuple):
    """Readers of the sums of r, r t and r t t' for t = x - centres[c]. The caller sets `centres`.

    If there is an `about`, which the caller sets too, the last sum is about that instead: the same
    centres, or one origin.
    """

    centres: np.ndarray
    zeroth: Reader
    first: Reader
    second: Reader
    about: np.ndarray | None = None


def _binder(*operands: np.ndarray) -> Callable[..., None]:
    def bind(*values: Any) -> None:
        for operand, value in zip(operands, values, strict=True):
            operand[...] = value

    return bind


def triangular_distances(
    tile: Tile, shared: bool, whiten_into: Relative | None = None
) -> Callable[..., None]:
    """Returns `bind(means, factors)`. With `whiten_into`, there is one mean."""
    k, n, d = tile.k if whiten_into is None else 1, tile.n_features, tile.d
    distinct, stride = (1, 0) if shared else (k, d * d)
    operands = tile.operand((k, n), k, d), tile.operand((distinct, n, n), distinct, d, d)
    arguments = tile.x, tile.pitch, d, k, *operands, stride, whiten_into or tile.r
    step = distances.triangular(tile.real, tile.side, whiten_into is None)
    tile.add(step, *arguments, work=k * d * d // 2)
    return _binder(*operands)


def diagonal_distances(tile: Tile, x: Relative, per_feature: bool) -> Callable[..., None]:
    """Returns `bind(means, precisions)`."""
    k, d, each = tile.grouped_k, tile.n_features, (tile.n_features,) if per_feature else ()
    operands = tile.operand((tile.k, d), k, d), tile.operand((tile.k, *each), k, *each)
    step = distances.diagonal(tile.real, per_feature)
    tile.add(step, x, tile.pitch, d, k, *operands, tile.r, work=(1 + per_feature) * k * d)
    return _binder(*operands)


def diagonal_moments(tile: Tile, squares: bool) -> Moments:
    k, d, layout = tile.k, tile.d, moments.diagonal_layout(tile.n_features, squares)
    totals, place = tile.program.totals(-(-k // layout.group) * layout.size)
    centres = tile.operand((k, tile.n_features), tile.grouped_k, d)
    step = moments.diagonal(tile.real, tile.side, squares)
    arguments = tile.x, tile.r, tile.pitch, d, k, centres, totals, tile.index
    tile.add(step, *arguments, work=(1 + squares) * k * d)
    return _moments(centres, layout, place)


def scatter(tile: Tile, shares: Relative, k: int, pooled: bool = False) -> Moments:
    """If `pooled`, the readers give one sum over all components."""
    n, d, layout = tile.n_features, tile.d, moments.scatter_layout(tile.n_features)
    totals, place = tile.program.totals((1 if pooled else k) * layout.size)
    centres, spare = tile.operand((k, n), k, d), tile.lines(tile.side + 1 + d)
    sparse = tile.index, moments.few_rows(tile.real, n, tile.rows)
    arguments = tile.x, shares, tile.pitch, d, k, centres, totals, spare, *sparse, pooled
    tile.add(moments.scatter(tile.real, tile.side), *arguments, work=k * d * d // 2)
    return _moments(centres, layout, place)


def gram_matrices(matrices: np.ndarray) -> np.ndarray:
    """A' A for each A in (k, d, d): the scatter of its rows about zero."""
    tile, products = Tile(FLOAT64, matrices.shape[-1], 1), np.empty(matrices.shape)
    sums = scatter(tile, tile.w, 1)
    for matrix, product in zip(matrices, products, strict=True):
        tile.program.reset()
        tile.run(Block(np.ascontiguousarray(matrix)), 1)
        product[:] = sums.second(tile.program.sum())[0]
    return products


def _moments(centres: np.ndarray, layout: moments.Layout, place: slice) -> Moments:
    def reader(at: np.ndarray) -> Reader:
        def read(totals: np.ndarray) -> np.ndarray:
            found = totals[place].reshape(-1, layout.size).take(at, axis=1, mode="clip")
            return found.reshape(-1, *at.shape[1:])[: len(centres)]

        return read

    return Moments(centres, reader(layout.zeroth), reader(layout.first), reader(layout.second))
