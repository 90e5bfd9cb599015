"""The passes over rows with holes: each row counts by the marginal density of what it has.

They are the usual passes for one of the two types in `model/holes.py`, to which every mixture is
widened, and always have float64 lanes.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastgmm.model.covariance import DIAGONAL, FULL, SPHERICAL, Array, Covariance
from fastgmm.model.holes import DiagonalHoles, FullHoles
from fastgmm.model.mixture import Mixture
from fastgmm.model.passes import Measured, Output, Plan, RowsPass, StatisticsPass
from fastgmm.model.tile import FLOAT64, Block


def has_holes(X: Array) -> bool:
    return bool(X.dtype.kind == "f" and X.size and np.isnan(X.min()))


def observed_range(block: Block, before: tuple[Array, Array] | None) -> tuple[Array, Array]:
    """As `RangePass`, without the holes. A column that has nothing else runs from inf to -inf."""
    X = block.X if block.weights is None else block.X[block.weights > 0]
    low, high = before or (np.inf, -np.inf)
    least, most = np.fmin.reduce(X, initial=np.inf), np.fmax.reduce(X, initial=-np.inf)
    return np.minimum(low, least, dtype=FLOAT64), np.maximum(high, most, dtype=FLOAT64)


class IncompleteStatisticsPass(StatisticsPass):
    """The expected statistics: a hole adds its conditional mean and its conditional covariance."""

    def __init__(self, plan: Plan, kind: Covariance | None, hard: bool) -> None:
        self._wanted, self._holes = kind, _holes_for(plan.kind, kind or SPHERICAL)
        super().__init__(_plan_for(plan, self._holes), self._holes, hard)

    def begin(self, mixture: Mixture, centres: Array, n_rows: int = 0) -> None:
        super().begin(_bound(mixture, self._holes), centres, n_rows)

    def result(self, n_threads: int = 1) -> Measured:
        statistics, offsets = super().result(n_threads)
        kind = self._wanted or SPHERICAL
        scatter = _narrowed(self._holes.completed(statistics.scatter, self.tile), kind)
        scatter = scatter if self._wanted else np.zeros_like(scatter)
        return Measured(replace(statistics, kind=kind, scatter=scatter), offsets)


class IncompleteRowsPass(RowsPass):
    def __init__(self, plan: Plan, output: Output | None, narrow: bool = False) -> None:
        """Its tile is never `narrow`."""
        self._holes = _holes_for(plan.kind, penalised=output != "distances")
        super().__init__(_plan_for(plan, self._holes), output)

    def bind(self, mixture: Mixture) -> None:
        super().bind(_bound(mixture, self._holes))


class ImputingPass(IncompleteRowsPass):
    """Each row with its holes' conditional means and, if `spreads`, then d standard deviations."""

    def __init__(self, plan: Plan, spreads: bool) -> None:
        super().__init__(plan, None)
        tile, width = self.tile, plan.d * (1 + spreads)
        out = tile.lines(width)
        self._holes.add_imputation(tile, spreads, out)
        tile.add_output(out, width)


def _holes_for(*kinds: Covariance, penalised: bool = True) -> FullHoles | DiagonalHoles:
    matrices = any(kind.rank == 2 for kind in kinds)
    return (FullHoles if matrices else DiagonalHoles)(penalised)


def _plan_for(plan: Plan, holes: Covariance) -> Plan:
    return plan._replace(kind=holes, real=FLOAT64, careful=True)


def _bound(mixture: Mixture, holes: FullHoles | DiagonalHoles) -> Mixture:
    """Give `holes` the same mixture with covariances of its shape, and return that."""
    kind, (k, d) = mixture.kind, mixture.means.shape
    wide = FULL if holes.rank == 2 else DIAGONAL

    def widened(own: Array) -> Array:
        if kind.rank == 2:
            return np.broadcast_to(own, (k, d, d))
        diagonals = np.broadcast_to(kind.variances(own), (k, d))
        return diagonals[:, None] * np.eye(d) if wide is FULL else diagonals

    if kind is not wide:
        covariances, factors = widened(mixture.covariances), widened(mixture.factors)
        mixture = replace(mixture, kind=wide, covariances=covariances, factors=factors)
    holes.bind(mixture)
    return mixture


def _narrowed(scatter: Array, kind: Covariance) -> Array:
    """From a matrix or a diagonal for each component to the scatter of this type."""
    if scatter.ndim == 3 and kind.rank < 2:
        scatter = FULL.variances(scatter).copy()
    if kind.rank == 0:
        scatter = scatter.mean(axis=1)
    return scatter if kind.unshared is kind else np.asarray(scatter.sum(axis=0))
