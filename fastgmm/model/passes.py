"""The passes over rows. Each is built once, takes any number of blocks, and then gives a result."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from fastgmm.kernels import posterior, tiles
from fastgmm.model.covariance import SPHERICAL, Array, Covariance
from fastgmm.model.mixture import Mixture
from fastgmm.model.statistics import TINY, Statistics
from fastgmm.model.steps import diagonal_moments
from fastgmm.model.tile import FLOAT32, FLOAT64, Block, Tile

Output = Literal["scores", "labels", "probabilities", "distances"]

# A responsibility below exp(this) is far under rounding error, and is left out of the statistics.
_NEGLIGIBLE = {FLOAT32: -23.0, FLOAT64: -46.0}


class Plan(NamedTuple):
    """What a pass is built for. It then serves any mixture of this type and size."""

    kind: Covariance
    k: int
    d: int
    real: np.dtype  # the type of the lanes
    careful: bool  # take no shortcut through a common origin

    @classmethod
    def of(cls, mixture: Mixture, dtype: np.dtype) -> Plan:
        """The fastest that is accurate for this mixture and rows of this type."""
        k, d = mixture.means.shape
        return cls(mixture.kind, k, d, *mixture.arithmetic(dtype))

    @classmethod
    def safest(cls, mixture: Mixture) -> Plan:
        k, d = mixture.means.shape
        return cls(mixture.kind, k, d, FLOAT64, True)


class Measured(NamedTuple):
    statistics: Statistics
    # Of each mean from the point that its scatter was summed about, which tells how many digits
    # were lost. They are infinite if some row's distances overflowed float32.
    offsets: Array


class _Pass:
    """The steps up to the responsibilities, which are all or nothing if there is no `floor`."""

    def __init__(self, plan: Plan, floor: float | None, keep_distances: bool = False) -> None:
        self._tile = tile = Tile(plan.real, plan.d, plan.k, long=plan.kind.likes_long_tiles(plan.k))
        self._hard = floor is None
        self._bind_distances = plan.kind.add_distances(tile, plan.careful)
        if keep_distances:
            tile.add_output(tile.r, tile.k)
        totals, self._place = tile.program.totals(posterior.N_TOTALS)
        self._constants = np.full(tile.k + 1, floor or 0, tile.real)
        step = (posterior.hardmax if self._hard else posterior.softmax)(tile.real)
        tile.add(step, tile.r, tile.w, tile.pitch, tile.k, self._constants, tile.line, totals)

    def n_bytes(self) -> int:
        return self._tile.program.n_bytes

    def bind(self, mixture: Mixture) -> None:
        self._tile.program.reset()
        self._bind_distances(mixture)
        constants = mixture.constants
        # Only differences choose a label, and small constants leave more digits to the distances.
        self._constants[:-1] = constants - constants.max() if self._hard else constants


class StatisticsPass(_Pass):
    """The fused pass: distances, responsibilities and moments, a tile at a time.

    The moments are those that `kind` needs; with no `kind`, the scatter is left at zero. If `hard`,
    each row goes wholly to its likeliest component.
    """

    def __init__(self, plan: Plan, kind: Covariance | None, hard: bool) -> None:
        super().__init__(plan, None if hard else _NEGLIGIBLE[plan.real])
        self._kind, self._careful, tile = kind, plan.careful, self._tile
        self._moments = (
            kind.add_moments(tile, plan.careful) if kind else diagonal_moments(tile, False)
        )

    def begin(self, mixture: Mixture, centres: Array) -> None:
        """Forget all rows. `mixture` will share out the next, and sums will be about `centres`."""
        self.bind(mixture)
        self._moments.centres[...] = centres
        if self._moments.about is not None:
            self._moments.about[...] = centres if self._careful else mixture.origin

    def add(self, block: Block, n_threads: int) -> None:
        self._tile.run(block, n_threads)

    @np.errstate(all="ignore")  # the caller judges what overflowed
    def result(self) -> Measured:
        totals, moments, kind = self._tile.program.sum(), self._moments, self._kind
        counts = moments.zeroth(totals)
        counts[counts <= TINY * counts.sum()] = 0
        offsets = moments.first(totals) / np.where(counts > 0, counts, np.inf)[:, None]
        means = moments.centres + offsets
        if moments.about is not None:
            offsets += moments.centres.astype(FLOAT64) - moments.about
        if kind:
            scatter = moments.second(totals)
            scatter -= kind.outer(counts, offsets)
        else:
            kind, scatter = SPHERICAL, np.zeros_like(counts)
        lost, log_likelihood, entropy, _ = totals[self._place].tolist()
        statistics = Statistics(kind, counts, means, scatter, log_likelihood, entropy)
        overflowed = lost and self._tile.real == FLOAT32
        return Measured(statistics, offsets + np.inf if overflowed else offsets)


class RowsPass(_Pass):
    """A result for each row."""

    def __init__(self, plan: Plan, output: Output) -> None:
        floor = None
        if output == "scores":
            floor = _NEGLIGIBLE[plan.real]
        elif output == "probabilities":  # down to the least normal number, for those who take logs
            floor = math.log(np.finfo(plan.real).tiny) + 1
        super().__init__(plan, floor, keep_distances=output == "distances")
        if output == "probabilities":
            self._tile.add_output(self._tile.r, plan.k)
        elif output != "distances":
            self._tile.add_output(self._tile.line, 1)

    def fill(self, X: Array, out: Array, n_threads: int) -> bool:
        """Write the results for X. False if a row is not finite, or too far away to measure."""
        self._tile.program.reset()
        self._tile.run(Block(X), n_threads, out)
        return not self._tile.program.slots[:, self._place.start + posterior.LOST].any()


class RangePass:
    """The least and greatest value of each feature, among rows of positive weight."""

    def __init__(self, real: np.dtype, d: int) -> None:
        self._tile = tile = Tile(real, d, 1, initial=-np.inf)
        totals, self._place = tile.program.totals(2 * d)
        tile.add(tiles.extremes(real), tile.x, tile.w, tile.pitch, d, totals)

    def add(self, block: Block, n_threads: int) -> None:
        self._tile.run(block, n_threads)

    def result(self) -> tuple[Array, Array]:
        """(least, greatest). Both are infinite in a feature with any value that is not finite."""
        top = self._tile.program.slots[:, self._place].max(axis=0)
        return -top[1::2], top[::2]
