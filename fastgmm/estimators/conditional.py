"""A fitted mixture as a distribution: `marginal`, `condition` and `impute`."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastgmm.data import imputing
from fastgmm.data.scan import as_scan
from fastgmm.data.table import is_dask
from fastgmm.estimators import validation as check
from fastgmm.estimators.model import MixtureModel
from fastgmm.fitting.em import Run
from fastgmm.fitting.state import Fitted
from fastgmm.model import conditional
from fastgmm.model.covariance import Array
from fastgmm.model.mixture import Mixture
from fastgmm.model.tile import FLOAT64

if TYPE_CHECKING:
    from fastgmm.estimators.gaussian import GaussianMixture

Columns = int | str | Iterable[int | str]


class ConditionalMixin(MixtureModel):
    """For estimators of maximum likelihood that have the parameter `allow_nan`."""

    def marginal(self, columns: Columns) -> GaussianMixture:
        """The fitted mixture of these columns, in this order. They go by index or by name."""
        mixture = self._mixture()
        kept = self._positions(columns, mixture.means.shape[1])
        return self._over(kept, conditional.marginal(mixture, kept))

    def condition(self, columns: Columns, values: ArrayLike) -> GaussianMixture:
        """The fitted mixture of the remaining columns, given the values of these.

        Parameters
        ----------
        columns : int or str, or a list of these
            Indices or names.
        values : array-like of shape (n_columns,), or a number for one column
            In the order of `columns`. A dict or a series that has their names goes by those.
        """
        mixture = self._mixture()
        d = mixture.means.shape[1]
        given = self._positions(columns, d)
        if len(given) == d:
            raise ValueError(f"columns has all {d} columns, which leaves none for the result.")
        labelled = dict[Any, Any](values) if hasattr(values, "keys") else {}  # type: ignore[arg-type]
        if hasattr(self, "feature_names_in_") and any(isinstance(key, str) for key in labelled):
            names = self.feature_names_in_[given].tolist()
            if absent := [name for name in names if name not in labelled]:
                raise ValueError(f"values has the labels {list(labelled)}, but lacks {absent}.")
            values = [labelled[name] for name in names]
        values = check.checked_array(np.atleast_1d(values), given.shape, "values")
        result = conditional.condition(mixture, given, values)
        if not np.isfinite(result.means).all():
            raise ValueError(f"The values {values} are so large that the means overflow.")
        return self._over(np.setdiff1d(np.arange(d), given), result)

    def impute(self, X: Any, return_std: bool = False) -> Any:
        """Fill each missing value with its mean given the rest of its row.

        X may have missing values whatever `allow_nan` is. With a column that has nothing else,
        this is mixture regression.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), path, scan or Dask collection
        return_std : bool, default=False

        Returns
        -------
        filled : array of shape (n_samples, n_features)
            A data frame if X is one, and lazy if X is a Dask collection.
        std : the same, if `return_std`
            The standard deviation of each filled value, within and between components. It is 0
            for a value that was observed.
        """
        mixture, reader = self._mixture(), copy.copy(self)
        reader.allow_nan = True
        with reader._open(X) as rows:
            source = X if is_dask(X) or as_scan(X) is None else None
            results = imputing.impute(rows, mixture, bool(return_std), source)
        return results if return_std else results[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.allow_nan)
        return tags

    def _positions(self, columns: Columns, d: int) -> Array:
        names, found = list(getattr(self, "feature_names_in_", ())), dict[int, Any]()
        several = isinstance(columns, Iterable) and not isinstance(columns, str)
        for column in columns if several else [columns]:  # type: ignore[union-attr]
            if isinstance(column, str):
                if column not in names:
                    known = f"Its columns are {names}" if names else "It was fitted without names"
                    raise ValueError(f"The model has no column {str(column)!r}. {known}.")
                position = names.index(column)
            elif not isinstance(column, Integral) or isinstance(column, bool):
                raise TypeError(f"columns must be indices or names, but has {column!r}.")
            elif not -d <= (position := int(column)) < d:
                raise ValueError(f"The model has {d} columns, so no column {column}.")
            if position % d in found:
                raise ValueError(
                    f"columns has the same column twice: {found[position % d]} and {column}."
                )
            found[position % d] = column
        if not found:
            raise ValueError("columns is empty, but must have at least one column.")
        return np.array(list(found))

    def _over(self, columns: Array, mixture: Mixture) -> GaussianMixture:
        """An estimator for a mixture of these columns."""
        from fastgmm.estimators.gaussian import GaussianMixture  # it has this class as a base

        model = GaussianMixture(
            len(mixture.means),
            covariance_type=mixture.kind.name,
            random_state=copy.deepcopy(self.random_state),
            allow_nan=self.allow_nan,
            n_threads=self.n_threads,
        )
        model.n_features_in_, dtype = len(columns), self._current_fit().dtype
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_[columns]
        fits = np.abs(mixture.means).max() < float(np.finfo(dtype).max)
        model._publish(Fitted(Run(mixture, converged=True), dtype if fits else FLOAT64))
        return model
