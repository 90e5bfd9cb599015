"""What both estimators share: fitting, and the methods of a fitted model."""

from __future__ import annotations

import copy
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fastgmm.data import scoring
from fastgmm.data.progress import Progress
from fastgmm.data.rows import Profile, Rows, checked_weights
from fastgmm.data.table import in_memory
from fastgmm.estimators import validation as check
from fastgmm.fitting import rules
from fastgmm.fitting.em import Run
from fastgmm.fitting.rules import Rule
from fastgmm.fitting.search import Settings, best_run
from fastgmm.fitting.starts import METHODS, Given, Starts
from fastgmm.kernels import threads
from fastgmm.model.covariance import BY_NAME, Array, Covariance
from fastgmm.model.mixture import Mixture
from fastgmm.model.passes import Output

Seed = int | np.random.RandomState | None


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fit in full precision. The public attributes are copies of its parts."""

    run: Run
    dtype: np.dtype
    rule: Rule | None = None
    profile: Profile | None = None


class BaseMixture(DensityMixin, BaseEstimator, ABC):
    _constraints: ClassVar[dict[str, check.Constraint]] = {
        "n_components": check.whole(1),
        "covariance_type": check.one_of(BY_NAME),
        "tol": check.NOT_NEGATIVE | check.one_of([np.inf]),
        "reg_covar": check.one_of(["auto"]) | check.NOT_NEGATIVE,
        "max_iter": check.whole(0),
        "n_init": check.whole(1),
        "init_params": check.one_of(METHODS),
        "random_state": check.SEED,
        "warm_start": check.BOOLEAN,
        "verbose": check.whole(0) | check.BOOLEAN,
        "verbose_interval": check.whole(1),
        "n_threads": check.THREADS,
    }

    n_components: int
    covariance_type: str
    tol: float
    reg_covar: float | str
    max_iter: int
    n_init: int
    init_params: str
    random_state: Seed
    warm_start: bool
    verbose: int
    verbose_interval: int
    n_threads: int | None

    weights_: Array
    means_: Array
    covariances_: Array
    precisions_: Array
    precisions_cholesky_: Array
    converged_: bool
    n_iter_: int
    lower_bound_: float
    lower_bounds_: list[float]
    n_features_in_: int
    feature_names_in_: Array
    _fitted: Fitted

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the model with EM. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            Frequencies: a row of weight 3 counts as three equal rows.
        """
        check.check_parameters(self, self._constraints)
        draft = copy.copy(self)
        rows = draft._rows(X, sample_weight, reset=True)
        try:
            fitted = draft._fit(rows)
        finally:
            rows.progress.clear()
        if not fitted.run.converged and self.max_iter > 0:
            warnings.warn(
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
                stacklevel=2,
            )
        draft._publish(fitted)
        self.__dict__ = draft.__dict__
        return self

    def fit_predict(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Array:
        """Fit, and return the labels of the same rows, of shape (n_samples,)."""
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> Array:
        """The likeliest component of each row, of shape (n_samples,)."""
        return self._per_row(X, "labels")

    def predict_proba(self, X: Any) -> Array:
        """Each component's probability for each row, of shape (n_samples, n_components)."""
        return self._per_row(X, "probabilities")

    def score_samples(self, X: Any) -> Array:
        """The log-density at each row, of shape (n_samples,)."""
        return self._per_row(X, "scores")

    def mahalanobis(self, X: Any) -> Array:
        """The *squared* Mahalanobis distances to the means, of shape (n_samples, n_components).

        They are squared as in `sklearn.covariance`, so a component's own rows follow a
        chi-squared distribution with n_features degrees of freedom.
        """
        return self._per_row(X, "distances")

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-density of the rows."""
        total, weight = self._log_likelihood(X, sample_weight)
        return total / weight

    def bic(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion; lower is better. Its n is the sum of the weights."""
        total, weight = self._log_likelihood(X, sample_weight)
        return float(-2 * total + self._n_parameters() * np.log(weight))

    def aic(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion; lower is better."""
        return -2 * self._log_likelihood(X, sample_weight)[0] + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Array, Array]:
        """Draw independent rows. `random_state` defaults to the estimator's.

        Returns
        -------
        X : array of shape (n_samples, n_features)
        labels : array of shape (n_samples,)
        """
        mixture = self._mixture()
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise ValueError(
                f"Invalid value for 'n_samples': {n_samples!r}. It must be an int of at least 1."
            )
        seed = self.random_state if random_state is None else random_state
        return mixture.sample(n_samples, check_random_state(seed))

    def _n_parameters(self) -> int:
        """The number of free parameters."""
        return self._mixture().n_parameters()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "means_")

    @abstractmethod
    def _rule(self, ridge: Array, starts: Starts) -> Rule:
        """The M-step for the rows that `starts` has."""

    def _given(self, kind: Covariance, d: int) -> Given:
        """Check the parameters that are arrays, and return those that fix a start."""
        return Given()

    def _fit(self, rows: Rows) -> Fitted:
        kind, k, d = BY_NAME[self.covariance_type], self.n_components, rows.n_features
        check.check_model_fits(kind, k, d)
        given, warm = self._given(kind, d), self._warm_run(kind, d)
        profile = rows.profile()
        check.check_enough_rows(profile, k)
        starts = Starts(rows, profile, kind, k, check_random_state(self.random_state))
        rule = self._rule(rules.ridge(self.reg_covar, profile, rows.table.dtype), starts)
        settings = Settings(self.init_params, given, self.n_init, self.tol, self.max_iter)
        return Fitted(best_run(rows, rule, starts, settings, warm), rows.table.dtype, rule, profile)

    def _warm_run(self, kind: Covariance, d: int) -> Run | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        mixture = self._mixture()
        had, wanted = (*mixture.means.shape, mixture.kind.name), (self.n_components, d, kind.name)
        if had != wanted:
            raise ValueError(
                "warm_start=True continues the fitted model, whose (n_components, n_features, "
                f"covariance_type) are {had}, but they are now {wanted}. Set warm_start=False."
            )
        statistics = self._fitted.run.statistics if hasattr(self, "_fitted") else None
        return Run(mixture, statistics, getattr(self, "lower_bound_", -np.inf))

    def _rows(self, X: Any, sample_weight: Any = None, reset: bool = False) -> Rows:
        table = in_memory(X)
        unnamed = table.names is None and not hasattr(self, "feature_names_in_")
        if reset or not unnamed or table.n_columns != getattr(self, "n_features_in_", None):
            validate_data(self, X, reset=reset, skip_check_array=True)  # slow for a single row
        check.check_parameters(self, {"n_threads": check.THREADS})
        n_threads = (
            threads.available() if self.n_threads in (None, -1) else int(self.n_threads or 0)
        )
        progress = Progress(self.verbose, self.verbose_interval) if reset else None
        return Rows(table, checked_weights(sample_weight, table.n_rows), n_threads, progress)

    def _scored_rows(self, X: Any, sample_weight: Any = None) -> tuple[Rows, Mixture]:
        mixture, rows = self._mixture(), self._rows(X, sample_weight)
        if rows.n_features != mixture.means.shape[1]:
            raise ValueError(
                f"X has {rows.n_features} features, but means_ has {mixture.means.shape[1]}."
            )
        return rows, mixture

    def _per_row(self, X: Any, output: Output) -> Array:
        return scoring.collect(*self._scored_rows(X), output)

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        return scoring.log_likelihood(*self._scored_rows(X, sample_weight))

    def _publish(self, fitted: Fitted) -> None:
        run, mixture = fitted.run, fitted.run.mixture
        kind, variances = mixture.kind, mixture.kind.variances(mixture.covariances)
        # A float32 attribute that had overflowed would be of no use.
        dtype = fitted.dtype if variances.min() > 1e-24 and variances.max() < 1e37 else np.float64
        self._fitted = fitted
        self.weights_, self.means_ = mixture.weights.astype(dtype), mixture.means.astype(dtype)
        self.covariances_ = mixture.covariances.astype(dtype)
        self.precisions_ = kind.precisions(mixture.factors).astype(dtype, copy=False)
        self.precisions_cholesky_ = kind.transpose(mixture.factors).astype(dtype)
        self.converged_, self.n_iter_ = run.converged, len(run.bounds)
        self.lower_bound_, self.lower_bounds_ = run.bound, list(run.bounds)

    def _mixture(self) -> Mixture:
        """The model to compute with: the fit itself, but for attributes that the user has set."""
        if not hasattr(self, "_fitted"):
            check_is_fitted(self)
            return self._assigned_mixture(BY_NAME[self.covariance_type], None)
        own = self._fitted.run.mixture
        parts = own.weights, own.means, own.covariances, own.kind.transpose(own.factors)
        public = self.weights_, self.means_, self.covariances_, self.precisions_cholesky_
        same = [_is_copy(a, b) for a, b in zip(public, parts, strict=True)]
        return own if all(same) else self._assigned_mixture(own.kind, same)

    def _assigned_mixture(self, kind: Covariance, same: list[bool] | None) -> Mixture:
        k, d = np.shape(self.means_)
        means, shape = check.checked_array(self.means_, (k, d), "means_"), kind.shape(k, d)
        weights = check.checked_array(self.weights_, (k,), "weights_")
        if weights.min() < 0 or not weights.any():
            raise ValueError(f"weights_ must be at least 0 and not all 0, but are {weights}.")
        if same and same[2] and same[3]:
            own = self._fitted.run.mixture
            covariances = check.checked_array(own.covariances, shape, "covariances_")
        elif (same and same[3]) or not hasattr(self, "precisions_cholesky_"):
            covariances = self.covariances_
        else:  # any square root of the precision will do, as in scikit-learn
            root = check.checked_array(self.precisions_cholesky_, shape, "precisions_cholesky_")
            precisions = kind.precisions(kind.transpose(root))
            covariances = check.inverse_of_precisions(precisions, kind, shape)
        covariances, factors = check.checked_matrices(covariances, kind, shape, "covariance")
        return Mixture(kind, weights, means, covariances, factors, self._log_weights(weights))

    def _log_weights(self, weights: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(weights)


def _is_copy(public: Any, own: Array) -> bool:
    if not isinstance(public, np.ndarray) or public.shape != own.shape or public.dtype.kind != "f":
        return False
    return bool((public == own.astype(public.dtype, copy=False)).all())
