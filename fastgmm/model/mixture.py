"""A Gaussian mixture as immutable float64 data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastgmm.model.covariance import SPHERICAL, Array, Covariance
from fastgmm.model.tile import FLOAT32, FLOAT64

# Rounding errors grow by the square of a distance from the centre of a sum, measured in units of
# the thinnest direction. These limits keep a covariance right to about 1e-9, or 1e-4 in float32.
_MOST_GROWTH = {FLOAT64: 1e7, FLOAT32: 200.0}
_NEAR = 4.0**2  # this close to its centre, in standard deviations, a sum is as good as it gets
# What float32 lanes can serve to about 1e-4: a variance over the variance that remains when the
# other features are known, the same for a squared mean, and the range of the variances.
_FLOAT32_CONDITION, _FLOAT32_OFFSET, _FLOAT32_RANGE = 1e4, 1e7, 1e20
_SAMPLE_NUMBERS = 1 << 16


@dataclass(frozen=True, eq=False)
class Mixture:
    kind: Covariance
    weights: Array  # (k,)
    means: Array  # (k, d)
    covariances: Array
    factors: Array
    log_weights: Array  # (k,); a variational model has its corrections in here

    @classmethod
    def of(
        cls, kind: Covariance, weights: Array, means: Array, covariances: Array, factors: Array
    ) -> Mixture:
        with np.errstate(divide="ignore"):
            return cls(kind, weights, means, covariances, factors, np.log(weights))

    @classmethod
    def around(cls, centres: Array, variance: float) -> Mixture:
        """Equal round components, so that the likeliest is the nearest."""
        ones = np.ones(len(centres))
        scale = ones / math.sqrt(variance)
        return cls(SPHERICAL, ones / len(ones), centres, variance * ones, scale, 0 * ones)

    def moved(self, means: Array) -> Mixture:
        """The same with other means."""
        moved = Mixture(
            self.kind, self.weights, means, self.covariances, self.factors, self.log_weights
        )
        moved.__dict__["constants"] = self.constants  # a tenth of a small k-means iteration
        return moved

    @cached_property
    def origin(self) -> Array:
        """The mean of the mixture; exact in a feature that all components agree on."""
        heaviest = self.means[self.weights.argmax()]
        return heaviest + np.einsum("k,kd->d", self.weights, self.means - heaviest)

    @cached_property
    def constants(self) -> Array:
        """The weighted log-density of each component at its mean."""
        d = self.means.shape[1]
        log_determinants = self.kind.log_determinants(self.factors, d)
        return self.log_weights + log_determinants - d / 2 * math.log(2 * math.pi)

    @cached_property
    def _sharpness(self) -> Array:
        return self.kind.precision_diagonals(self.factors)

    def tolerates(self, offsets: Array, real: np.dtype) -> bool:
        """Whether sums in `real`, centred `offsets` (k, d) from the means, keep enough digits."""
        with np.errstate(over="ignore"):
            squares, k = offsets**2, len(self.weights)
            if self.kind.sharing(k) > 1:  # a light component adds little error to a shared sum
                squares *= np.clip(k * self.weights, 1e-4, 1)[:, None]
            near = squares <= _NEAR * self.kind.variances(self.covariances)
            return bool(
                near.all() or (near | (squares * self._sharpness <= _MOST_GROWTH[real])).all()
            )

    @cached_property
    def suits_float32(self) -> bool:
        variances = self.kind.variances(self.covariances)
        return bool(
            variances.min() > 1 / _FLOAT32_RANGE
            and variances.max() < _FLOAT32_RANGE
            and (variances * self._sharpness).max() < _FLOAT32_CONDITION
            and (np.abs(self.means) * np.sqrt(self._sharpness)).max() ** 2 < _FLOAT32_OFFSET
        )

    def arithmetic(self, dtype: np.dtype) -> tuple[np.dtype, bool]:
        """For rows of `dtype`: the type of the lanes, and whether to do without a common origin."""
        shares_origin = self.kind.sharing(len(self.means)) > 1
        for real in (FLOAT32, FLOAT64) if dtype == FLOAT32 and self.suits_float32 else (FLOAT64,):
            if not shares_origin or self.tolerates(self.means - self.origin, real):
                return real, False
        return FLOAT64, True

    def rounded(self, dtype: np.dtype) -> tuple[Array, Array, Array, Array]:
        """The weights, means, covariances and factors in `dtype`, or float64 if need be.

        Covariances stay positive-definite: those that rounding could make singular are widened.
        """
        variances = self.kind.variances(self.covariances)
        if not (variances.min() > 1e-24 and variances.max() < 1e37):
            dtype = FLOAT64
        covariances = self.covariances.astype(dtype)
        if dtype == FLOAT32:
            rounding = self.means.shape[1] * np.finfo(dtype).eps
            thin = (variances * self._sharpness - 1).sum(axis=1) * rounding > 0.5
            self.kind.variances(covariances)[thin] *= 1 + 2 * rounding
        return (
            self.weights.astype(dtype),
            self.means.astype(dtype),
            covariances,
            self.factors.astype(dtype),
        )

    def n_parameters(self) -> int:
        k, d = self.means.shape
        return k - 1 + k * d + self.kind.n_parameters(k, d)

    def sample(self, n: int, random: np.random.RandomState) -> tuple[Array, Array]:
        """`n` independent rows, and the component of each."""
        k, d = self.means.shape
        generator = np.random.default_rng(random.randint(2**31, size=4))  # its normals are faster
        X, labels, shares = (
            np.empty((n, d)),
            np.empty(n, np.int64),
            self.weights / self.weights.sum(),
        )
        size = max(_SAMPLE_NUMBERS // d, 256 * k)  # rows that are shuffled while in cache
        for start in range(0, n, size):
            counts = generator.multinomial(min(size, n - start), shares)
            grouped, ends = generator.standard_normal((counts.sum(), d)), counts.cumsum()
            for c in np.flatnonzero(counts).tolist():
                rows = grouped[ends[c] - counts[c] : ends[c]]
                np.add(self.kind.colour(rows, self.factors, c), self.means[c], out=rows)
            order, place = generator.permutation(len(grouped)), slice(start, start + size)
            grouped.take(order, axis=0, out=X[place], mode="clip")
            labels[place] = np.arange(k).repeat(counts)[order]
        return X, labels
