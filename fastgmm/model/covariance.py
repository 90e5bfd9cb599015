"""One class for each covariance type: its algebra, and the kernels that serve it.

Covariances, scatter and factors have the shapes of scikit-learn's `covariances_`. A factor F
whitens: F cov F' = I. It is lower triangular, or the reciprocal standard deviations.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from scipy import linalg

from fastgmm.kernels import cholesky
from fastgmm.kernels.calls import call, doubles
from fastgmm.kernels.cholesky import inverse_factors
from fastgmm.model import steps
from fastgmm.model.steps import Moments
from fastgmm.model.tile import CENTRES, FLOAT64, Tile

Array = np.ndarray

_SERIAL_BLAS = 48  # on larger matrices BLAS starts threads, whose spinning slows the next passes
_JITTERS = 10.0 ** np.arange(-13, 1)


class IllDefinedCovarianceError(ValueError):
    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "Fitting the mixture model failed because some components have ill-defined "
            "empirical covariance (for instance caused by singleton or collapsed samples). Try to "
            "decrease the number of components, increase reg_covar, or scale the input data."
        )


class Covariance(ABC):
    name: str
    requirement: str  # what makes a covariance or a precision valid
    rank: int  # the axes of one covariance
    shares_origin = False  # whether its passes, unless careful, work about the mixture's mean

    @abstractmethod
    def n_parameters(self, k: int, d: int) -> int: ...

    @abstractmethod
    def outer(self, weights: Array, a: Array) -> Array:
        """The scatter of one row a[c] of weight weights[c] in each component c."""

    @abstractmethod
    def add_ridge(self, covariances: Array, ridge: Array) -> Array:
        """Add `ridge` (d,) to the variances, in place."""

    @abstractmethod
    def variances(self, covariances: Array) -> Array:
        """The diagonals, as a view that broadcasts against (k, d)."""

    @abstractmethod
    def factorise(self, covariances: Array, n_threads: int, jitter: bool = False) -> Array:
        """The factors. `jitter` repairs, in place, a covariance that rounding has made singular."""

    @abstractmethod
    def factoring(self, covariances: Array, factors: Array) -> tuple[Any, ...]:
        """`factorise` as a kernel and its arguments. A failure leaves NaN on a diagonal."""

    @abstractmethod
    def precisions(self, factors: Array) -> Array: ...

    @abstractmethod
    def precision_diagonals(self, factors: Array) -> Array:
        """As `variances`, for the precisions."""

    @abstractmethod
    def transpose(self, factors: Array) -> Array:
        """Convert between factors and scikit-learn's `precisions_cholesky_`."""

    @abstractmethod
    def roots(self, factors: Array) -> tuple[Array, Array]:
        """The inverses of the factors, as matrices (if there are any) times standard deviations."""

    @abstractmethod
    def colour(self, noise: Array, factors: Array, component: int) -> Array:
        """Give white `noise` (n, d) the covariance of a component."""

    @abstractmethod
    def whiten(self, gaps: Array, factor: Array) -> Array:
        """The reverse of `colour`, for one factor."""

    @abstractmethod
    def add_distances(self, tile: Tile, careful: bool) -> None:
        """Add the steps that write squared distances to `tile.r`."""

    @abstractmethod
    def add_moments(self, tile: Tile, careful: bool) -> Moments:
        """Add the steps that sum moments."""

    @property
    def unshared(self) -> Covariance:
        """The type that has one such covariance for each component."""
        return (SPHERICAL, DIAGONAL, FULL)[self.rank]

    def valid(self, covariances: Array) -> Array:
        """For each covariance, whether it has a factor."""
        factors = np.zeros(covariances.shape)
        call(*self.factoring(doubles(covariances), factors))
        return ~np.isnan(self.variances(factors)).any(axis=1)

    def add_near_distances(self, tile: Tile, careful: bool, constants: Array) -> None:
        """`add_distances`, but a lower bound will do where the responsibility is 0 either way."""
        self.add_distances(tile, careful)

    def single_shape(self, d: int) -> tuple[int, ...]:
        """The shape of one covariance."""
        return (d,) * self.rank

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, *self.single_shape(d)

    def stacked(self, covariances: Array) -> Array:
        """A view with a leading axis, of length 1 if components share one covariance."""
        return covariances

    def per_scatter(self, values: Array) -> Array:
        """One value for each component, shaped, or pooled, to go with the scatter."""
        return values.reshape(-1, *(1,) * self.rank)

    def pool(self, scatters: Iterable[Array]) -> Array:
        """The scatter of a mixture from those of its components, each as a mixture of one."""
        return np.concatenate(list(scatters))

    def sharing(self, k: int) -> int:
        """How many components share one covariance."""
        return 1

    def log_determinants(self, factors: Array, d: int) -> Array:
        """log det F, of shape (k,) or (1,)."""
        logs = np.log(self.variances(factors))
        return logs.sum(axis=1) * (d / logs.shape[1])

    def likes_long_tiles(self, k: int) -> bool:
        return False

    @lru_cache(maxsize=256)  # noqa: B019 (the instances live for ever)
    def form(self, k: int, d: int) -> Array:
        """The layout of its arrays, as `kernels.parameters` describes it."""
        n, cell, along = k // self.sharing(k), d**self.rank, (0, 1, d + 1)[self.rank]
        return np.array([k, d, n, cell, cell * (n == k), along], np.int64)

    def __reduce__(self) -> str:
        """Each type has one instance, in any process."""
        return next(name for name, value in globals().items() if value is self)


class Shared(Covariance):
    """Makes the type that follows it one whose components share a covariance."""

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return self.single_shape(d)

    def stacked(self, covariances: Array) -> Array:
        return np.asarray(covariances)[None]

    def per_scatter(self, values: Array) -> Array:
        return np.asarray(values.sum())

    def pool(self, scatters: Iterable[Array]) -> Array:
        return np.asarray(reduce(np.add, scatters))

    def sharing(self, k: int) -> int:
        return k


class Full(Covariance):
    name, requirement, rank = "full", "symmetric, positive-definite", 2

    def n_parameters(self, k: int, d: int) -> int:
        return k // self.sharing(k) * d * (d + 1) // 2

    def outer(self, weights: Array, a: Array) -> Array:
        a = a * np.sqrt(weights)[:, None]  # the same factor twice keeps it exactly symmetric
        return np.einsum("ki,kj->ij" if isinstance(self, Shared) else "ki,kj->kij", a, a)

    def add_ridge(self, covariances: Array, ridge: Array) -> Array:
        self.variances(covariances)[...] += ridge
        return covariances

    def variances(self, covariances: Array) -> Array:
        return np.einsum("kii->ki", self.stacked(covariances))

    def factorise(self, covariances: Array, n_threads: int, jitter: bool = False) -> Array:
        matrices = self.stacked(covariances)
        factors = inverse_factors(matrices, n_threads)
        for c in np.isnan(factors[:, 0, 0]).nonzero()[0]:
            variances = matrices[c].diagonal().copy()
            for relative in _JITTERS if jitter else ():
                np.fill_diagonal(matrices[c], variances * (1 + relative))
                factors[c] = inverse_factors(matrices[c : c + 1], 1)[0]
                if not np.isnan(factors[c, 0, 0]):
                    break
            else:
                raise IllDefinedCovarianceError
        return factors.reshape(covariances.shape)

    def factoring(self, covariances: Array, factors: Array) -> tuple[Any, ...]:
        return cholesky.inversion(covariances, factors)

    def precisions(self, factors: Array) -> Array:
        if factors.shape[-1] <= _SERIAL_BLAS:
            return self.transpose(factors) @ factors
        return steps.gram_matrices(self.stacked(factors)).reshape(factors.shape)

    def precision_diagonals(self, factors: Array) -> Array:
        return np.einsum("kij,kij->kj", self.stacked(factors), self.stacked(factors))

    def transpose(self, factors: Array) -> Array:
        return factors.swapaxes(-1, -2)

    def roots(self, factors: Array) -> tuple[Array, Array]:
        inverses = [linalg.lapack.dtrtri(factor, lower=True)[0] for factor in self.stacked(factors)]
        return np.array(inverses), np.ones(1)

    def colour(self, noise: Array, factors: Array, component: int) -> Array:
        factor = self.stacked(factors)[component % len(self.stacked(factors))]
        return linalg.solve_triangular(factor, noise.T, lower=True, check_finite=False).T

    def whiten(self, gaps: Array, factor: Array) -> Array:
        return np.einsum("nj,ij->ni", gaps, factor)

    def add_distances(self, tile: Tile, careful: bool) -> None:
        steps.triangular_distances(tile, shared=self.sharing(tile.k) > 1)

    def add_near_distances(self, tile: Tile, careful: bool, constants: Array) -> None:
        if self.shares_origin and not careful:
            self.add_distances(tile, careful)
        else:
            steps.triangular_distances(tile, self.sharing(tile.k) > 1, constants)

    def add_moments(self, tile: Tile, careful: bool) -> Moments:
        return steps.scatter(tile, tile.r, CENTRES, tile.k)


class Tied(Shared, Full):
    """Whitens each row once, and takes one scatter of all rows, about the mixture's mean.

    Both lose digits when components lie very far apart; then it centres on each as `Full` does.
    """

    name, shares_origin = "tied", True

    def add_distances(self, tile: Tile, careful: bool) -> None:
        if careful:
            super().add_distances(tile, careful)
        else:
            steps.whitened_distances(tile)

    def add_moments(self, tile: Tile, careful: bool) -> Moments:
        each = steps.diagonal_moments(tile, squares=False)
        pooled = (
            steps.scatter(tile, tile.r, CENTRES, tile.k, pooled=True)
            if careful
            else steps.scatter(tile, tile.w, tile.origin, 1)
        )
        return each._replace(second=pooled.second, record=0, about=pooled.centres)


class Diagonal(Covariance):
    name, requirement, rank = "diag", "positive", 1

    def n_parameters(self, k: int, d: int) -> int:
        return math.prod(self.shape(k, d))

    def likes_long_tiles(self, k: int) -> bool:
        return k >= 32  # measured: 3 to 10% faster here, and 5% slower for full covariances

    def _reduce(self, variances: Array) -> Array:
        """From a variance for each feature to this type's covariance."""
        return variances

    def outer(self, weights: Array, a: Array) -> Array:
        each = self._reduce(weights[:, None] * a * a)
        return np.asarray(each.sum(axis=0)) if isinstance(self, Shared) else each

    def add_ridge(self, covariances: Array, ridge: Array) -> Array:
        covariances += self._reduce(ridge)
        return covariances

    def variances(self, covariances: Array) -> Array:
        stacked = self.stacked(covariances)
        return stacked.reshape(len(stacked), -1)

    def factorise(self, covariances: Array, n_threads: int, jitter: bool = False) -> Array:
        factors = np.empty(covariances.shape)
        call(*self.factoring(doubles(covariances), factors))
        if math.isnan(factors.max()):
            raise IllDefinedCovarianceError
        return factors

    def factoring(self, covariances: Array, factors: Array) -> tuple[Any, ...]:
        return cholesky.inverse_roots(FLOAT64), covariances, factors, factors.size

    def precisions(self, factors: Array) -> Array:
        return np.asarray(factors**2)

    def precision_diagonals(self, factors: Array) -> Array:
        return self.variances(factors**2)

    def transpose(self, factors: Array) -> Array:
        return factors

    def roots(self, factors: Array) -> tuple[Array, Array]:
        return np.empty(0), 1 / self.variances(factors)

    def colour(self, noise: Array, factors: Array, component: int) -> Array:
        return noise / self.stacked(factors)[component % len(self.stacked(factors))]

    def whiten(self, gaps: Array, factor: Array) -> Array:
        return gaps * factor

    def add_distances(self, tile: Tile, careful: bool) -> None:
        steps.diagonal_distances(tile, self.rank == 1, shared=self.sharing(tile.k) > 1)

    def add_moments(self, tile: Tile, careful: bool) -> Moments:
        return steps.diagonal_moments(tile, squares=True)


class Spherical(Diagonal):
    name, rank = "spherical", 0

    def _reduce(self, variances: Array) -> Array:
        return np.asarray(variances.mean(axis=-1))


class TiedDiagonal(Shared, Diagonal):
    name = "tied_diag"


class TiedSpherical(Shared, Spherical):
    name = "tied_spherical"


_ALL = Full(), Tied(), Diagonal(), Spherical(), TiedDiagonal(), TiedSpherical()
FULL, TIED, DIAGONAL, SPHERICAL, TIED_DIAG, TIED_SPHERICAL = _ALL
BY_NAME: dict[str, Covariance] = {kind.name: kind for kind in _ALL}
