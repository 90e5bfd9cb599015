"""The passes over rows. Each is built once, takes any number of blocks, and then gives a result."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from fastgmm.kernels import posterior, tiles
from fastgmm.model.covariance import Array, Covariance, add_diagonal_moments
from fastgmm.model.mixture import Mixture
from fastgmm.model.statistics import TINY, Statistics
from fastgmm.model.tile import FLOAT32, FLOAT64, Block, Tile

Output = Literal["scores", "labels", "probabilities", "distances"]

# A responsibility below exp(this) is far under rounding error, and is left out of the statistics.
_NEGLIGIBLE = {FLOAT32: -23.0, FLOAT64: -46.0}


class Plan(NamedTuple):
    """How a pass computes its statistics."""

    real: np.dtype
    centres: Array  # (k, d)
    careful: bool  # take no shortcut through a common origin


def _add_posterior(tile: Tile, mixture: Mixture, floor: float | None) -> slice:
    """Turn `tile.r` into responsibilities, which are all or nothing if there is no `floor`."""
    totals, place = tile.program.totals(posterior.N_TOTALS)
    constants = np.zeros(tile.k + 1, tile.real)
    if floor is None:  # only differences count, and small constants keep more of their digits
        step, constants[:-1] = posterior.hardmax, mixture.constants - mixture.constants.max()
    else:
        step, constants[:-1], constants[-1] = posterior.softmax, mixture.constants, floor
    tile.add(step(tile.real), tile.r, tile.w, tile.pitch, tile.k, constants, tile.line, totals)
    return place


class StatisticsPass:
    """The fused pass: distances, responsibilities and moments, a tile at a time.

    `mixture` shares out the rows, wholly to the likeliest component if `hard`. The moments are
    those that `kind` needs; with no `kind`, counts and means alone.
    """

    def __init__(
        self, mixture: Mixture, kind: Covariance | None, plan: Plan, hard: bool, n_threads: int
    ) -> None:
        self._kind, self._n_threads = kind, n_threads
        self._tile = tile = Tile(plan.real, mixture.means.shape[1], len(mixture.means))
        mixture.kind.add_distances(tile, mixture, plan.careful)
        self._place = _add_posterior(tile, mixture, None if hard else _NEGLIGIBLE[plan.real])
        self._centres = centres = _rounded(plan.centres, plan.real)
        if kind is None:
            self._read = add_diagonal_moments(tile, centres, squares=False)
        else:
            origin = None if plan.careful else _rounded(mixture.origin, plan.real)
            self._read = kind.add_moments(tile, centres, origin)

    def add(self, block: Block) -> None:
        self._tile.run(block, self._n_threads)

    def result(self) -> tuple[Statistics, Array]:
        """The statistics, and each mean's offset from the point that its scatter was summed about.

        The offsets are infinite if some row's distances overflowed.
        """
        with np.errstate(all="ignore"):  # the caller judges what overflowed
            totals = self._tile.program.sum()
            counts, sums, scatter, about = self._read(totals)
            counts[counts <= TINY * counts.sum()] = 0
            shift = sums / np.where(counts > 0, counts, np.inf)[:, None]
            offsets = self._centres - about + shift
            kind = self._kind
            if kind is not None:
                scatter -= kind.outer(counts, offsets)
        lost, log_likelihood, entropy = totals[self._place][: posterior.ENTROPY + 1].tolist()
        means = self._centres + shift
        statistics = Statistics(kind, counts, means, scatter, log_likelihood, entropy)  # type: ignore[arg-type]
        return statistics, offsets + np.inf if lost and self._tile.real == FLOAT32 else offsets


def _rounded(values: Array, real: np.dtype) -> Array:
    return values if real == FLOAT64 else values.astype(real).astype(FLOAT64)


class RowsPass:
    """A result for each row."""

    def __init__(
        self, mixture: Mixture, output: Output, real: np.dtype, careful: bool, n_threads: int
    ) -> None:
        self._n_threads, self._lost = n_threads, 0.0
        self._tile = tile = Tile(real, mixture.means.shape[1], len(mixture.means))
        mixture.kind.add_distances(tile, mixture, careful)
        if output == "distances":
            tile.add_output(tile.r, tile.k)
        floor = {
            "scores": _NEGLIGIBLE[real],
            # Probabilities go down to the least normal number, for those who take their logs.
            "probabilities": math.log(np.finfo(real).tiny) + 1,
        }.get(output)
        self._place = _add_posterior(tile, mixture, floor)
        if output == "probabilities":
            tile.add_output(tile.r, tile.k)
        elif output != "distances":
            tile.add_output(tile.line, 1)

    def fill(self, X: Array, out: Array) -> bool:
        """Write the results for X. False if a row is not finite, or too far away to measure."""
        self._tile.run(Block(X), self._n_threads, out)
        before, self._lost = self._lost, self._tile.program.slots[:, self._place.start].sum()
        return bool(self._lost == before)


class RangePass:
    """The least and greatest value of each feature, among rows of positive weight."""

    def __init__(self, real: np.dtype, d: int, n_threads: int) -> None:
        self._n_threads = n_threads
        self._tile = tile = Tile(real, d, 1, initial=-np.inf)
        totals, self._place = tile.program.totals(2 * d)
        tile.add(tiles.extremes(real), tile.x, tile.w, tile.pitch, d, totals)

    def add(self, block: Block) -> None:
        self._tile.run(block, self._n_threads)

    def result(self) -> tuple[Array, Array]:
        """(least, greatest). Both are infinite in a feature with any value that is not finite."""
        top = self._tile.program.slots[:, self._place].max(axis=0)
        return -top[1::2], top[::2]
