"""One class for each covariance type: its algebra, and the kernels that serve it.

Covariances, scatter and factors have the shapes of scikit-learn's `covariances_`. A factor F
whitens: F cov F' = I. It is lower triangular, or the reciprocal standard deviations.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from fastgmm.kernels.cholesky import inverse_factors
from fastgmm.model import steps
from fastgmm.model.steps import Moments
from fastgmm.model.tile import Tile

if TYPE_CHECKING:
    from fastgmm.model.mixture import Mixture

Array = np.ndarray
Binder = Callable[["Mixture"], None]  # copies a mixture to where the kernels read it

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

    @abstractmethod
    def shape(self, k: int, d: int) -> tuple[int, ...]: ...

    @abstractmethod
    def n_parameters(self, k: int, d: int) -> int: ...

    @abstractmethod
    def outer(self, weights: Array, a: Array) -> Array:
        """The scatter of one row a[c] of weight weights[c] in each component c."""

    @abstractmethod
    def per_scatter(self, values: Array) -> Array:
        """One value for each component, shaped, or pooled, to go with the scatter."""

    @abstractmethod
    def add_ridge(self, covariances: Array, ridge: Array) -> Array:
        """Add `ridge` (d,) to the variances, in place."""

    @abstractmethod
    def variances(self, covariances: Array) -> Array:
        """The diagonals, as an array that broadcasts against (k, d)."""

    @abstractmethod
    def factorise(self, covariances: Array, n_threads: int, jitter: bool = False) -> Array:
        """The factors. `jitter` repairs, in place, a covariance that rounding has made singular."""

    @abstractmethod
    def precisions(self, factors: Array) -> Array: ...

    @abstractmethod
    def precision_diagonals(self, factors: Array) -> Array:
        """As `variances`, for the precisions."""

    @abstractmethod
    def transpose(self, factors: Array) -> Array:
        """Convert between factors and scikit-learn's `precisions_cholesky_`."""

    @abstractmethod
    def colour(self, noise: Array, factors: Array, component: int) -> Array:
        """Give white `noise` (n, d) the covariance of a component."""

    @abstractmethod
    def add_distances(self, tile: Tile, careful: bool) -> Binder:
        """Add the steps that write squared distances to `tile.r`."""

    @abstractmethod
    def add_moments(self, tile: Tile, careful: bool) -> Moments:
        """Add the steps that sum moments. Unless `careful`, they may share one origin."""

    def single_shape(self, d: int) -> tuple[int, ...]:
        """The shape of one covariance."""
        return self.shape(1, d)[1:]

    def log_determinants(self, factors: Array, d: int) -> Array:
        """log det F, of shape (k,) or (1,)."""
        logs = np.log(self.variances(factors))
        return logs.sum(axis=1) * (d / logs.shape[1])

    def pool(self, scatters: Iterable[Array]) -> Array:
        """The scatter of a mixture from those of its components, each as a mixture of one."""
        return np.concatenate(list(scatters))

    def sharing(self, k: int) -> int:
        """How many components share one covariance."""
        return 1

    def likes_long_tiles(self, k: int) -> bool:
        return False


class Full(Covariance):
    name, requirement = "full", "symmetric, positive-definite"

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d, d

    def n_parameters(self, k: int, d: int) -> int:
        return k // self.sharing(k) * d * (d + 1) // 2

    def outer(self, weights: Array, a: Array) -> Array:
        a = a * np.sqrt(weights)[:, None]  # the same factor twice keeps it exactly symmetric
        return a[:, :, None] * a[:, None, :]

    def per_scatter(self, values: Array) -> Array:
        return values[:, None, None]

    def add_ridge(self, covariances: Array, ridge: Array) -> Array:
        self.variances(covariances)[...] += ridge
        return covariances

    def variances(self, covariances: Array) -> Array:
        return np.einsum("kii->ki", _stacked(covariances))

    def factorise(self, covariances: Array, n_threads: int, jitter: bool = False) -> Array:
        matrices = _stacked(covariances)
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

    def precisions(self, factors: Array) -> Array:
        if factors.shape[-1] <= _SERIAL_BLAS:
            return self.transpose(factors) @ factors
        return steps.gram_matrices(_stacked(factors)).reshape(factors.shape)

    def precision_diagonals(self, factors: Array) -> Array:
        return np.einsum("kij,kij->kj", _stacked(factors), _stacked(factors))

    def transpose(self, factors: Array) -> Array:
        return factors.swapaxes(-1, -2)

    def colour(self, noise: Array, factors: Array, component: int) -> Array:
        factor = _stacked(factors)[component % len(_stacked(factors))]
        return linalg.solve_triangular(factor, noise.T, lower=True, check_finite=False).T

    def add_distances(self, tile: Tile, careful: bool) -> Binder:
        bind = steps.triangular_distances(tile, shared=self.sharing(tile.k) > 1)
        return lambda mixture: bind(mixture.means, mixture.factors)

    def add_moments(self, tile: Tile, careful: bool) -> Moments:
        return steps.scatter(tile, tile.r, tile.k)


class Tied(Full):
    """Whitens each row once, and takes one scatter of all rows, about the mixture's mean.

    Both lose digits when components lie very far apart; then it centres on each as `Full` does.
    """

    name = "tied"

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return d, d

    def single_shape(self, d: int) -> tuple[int, ...]:
        return d, d

    def sharing(self, k: int) -> int:
        return k

    def outer(self, weights: Array, a: Array) -> Array:
        a = a * np.sqrt(weights)[:, None]
        return np.einsum("ki,kj->ij", a, a)

    def per_scatter(self, values: Array) -> Array:
        return np.asarray(values.sum())

    def pool(self, scatters: Iterable[Array]) -> Array:
        return reduce(np.add, scatters)

    def add_distances(self, tile: Tile, careful: bool) -> Binder:
        if careful:
            return super().add_distances(tile, careful)
        white = tile.lines(tile.d)
        bind_whitening = steps.triangular_distances(tile, shared=True, whiten_into=white)
        bind_distances = steps.diagonal_distances(tile, white, per_feature=False)

        def bind(mixture: Mixture) -> None:
            origin = mixture.origin.astype(tile.real)
            bind_whitening(origin, mixture.factors)
            bind_distances(np.einsum("ij,kj->ki", mixture.factors, mixture.means - origin), 1.0)

        return bind

    def add_moments(self, tile: Tile, careful: bool) -> Moments:
        each = steps.diagonal_moments(tile, squares=False)
        pooled = (
            steps.scatter(tile, tile.r, tile.k, pooled=True)
            if careful
            else steps.scatter(tile, tile.w, 1)
        )
        return each._replace(second=lambda totals: pooled.second(totals)[0], about=pooled.centres)


class Diagonal(Covariance):
    name, requirement = "diag", "positive"

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d

    def n_parameters(self, k: int, d: int) -> int:
        return int(np.prod(self.shape(k, d)))

    def likes_long_tiles(self, k: int) -> bool:
        return k >= 32  # measured: 3 to 10% faster here, and 5% slower for full covariances

    def _reduce(self, variances: Array) -> Array:
        """From a variance for each feature to this type's covariance."""
        return variances

    def outer(self, weights: Array, a: Array) -> Array:
        return self._reduce(weights[:, None] * a * a)

    def per_scatter(self, values: Array) -> Array:
        return values[:, None]

    def add_ridge(self, covariances: Array, ridge: Array) -> Array:
        covariances += self._reduce(ridge)
        return covariances

    def variances(self, covariances: Array) -> Array:
        return covariances.reshape(len(covariances), -1)

    def factorise(self, covariances: Array, n_threads: int, jitter: bool = False) -> Array:
        if not (covariances.min() > 0 and covariances.max() < np.inf):
            raise IllDefinedCovarianceError
        return 1 / np.sqrt(covariances)

    def precisions(self, factors: Array) -> Array:
        return factors**2

    def precision_diagonals(self, factors: Array) -> Array:
        return self.variances(factors**2)

    def transpose(self, factors: Array) -> Array:
        return factors

    def colour(self, noise: Array, factors: Array, component: int) -> Array:
        return noise / factors[component]

    def add_distances(self, tile: Tile, careful: bool) -> Binder:
        bind = steps.diagonal_distances(tile, tile.x, per_feature=self.single_shape(1) != ())
        return lambda mixture: bind(mixture.means, mixture.factors**2)

    def add_moments(self, tile: Tile, careful: bool) -> Moments:
        each = steps.diagonal_moments(tile, squares=True)
        return each._replace(second=lambda totals: self._reduce(each.second(totals)))


class Spherical(Diagonal):
    name = "spherical"

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k,)

    def _reduce(self, variances: Array) -> Array:
        return np.asarray(variances.mean(axis=-1))

    def per_scatter(self, values: Array) -> Array:
        return values


FULL, TIED, DIAGONAL, SPHERICAL = Full(), Tied(), Diagonal(), Spherical()
BY_NAME: dict[str, Covariance] = {kind.name: kind for kind in (FULL, TIED, DIAGONAL, SPHERICAL)}


def _stacked(matrices: Array) -> Array:
    return matrices if matrices.ndim == 3 else matrices[None]
