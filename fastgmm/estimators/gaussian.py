"""The maximum-likelihood estimator."""

from __future__ import annotations

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastgmm.data.atomic import PathLike
from fastgmm.data.table import working_dtype
from fastgmm.estimators import validation as check
from fastgmm.estimators.base import BaseMixture
from fastgmm.estimators.conditional import ConditionalMixin
from fastgmm.estimators.reader import Seed
from fastgmm.estimators.storage import stored
from fastgmm.fitting.em import Run
from fastgmm.fitting.rules import Rule
from fastgmm.fitting.starts import Given, Starts
from fastgmm.fitting.state import Fitted
from fastgmm.model.covariance import BY_NAME, Array, Covariance
from fastgmm.model.mixture import Mixture


@stored
class GaussianMixture(ConditionalMixin, BaseMixture):
    """A Gaussian mixture fitted by EM: a drop-in for `sklearn.mixture.GaussianMixture`.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "diag", "spherical", "tied", "tied_diag", "tied_spherical"}
        Each component has a matrix (the default), a variance for each feature, or one variance.
        The tied types have one of these for all components.
    tol : float, default=1e-3
        EM stops when an iteration changes the mean log-likelihood by less than this.
    reg_covar : float or "auto", default="auto"
        Added to every variance. "auto" is 1e-6, or 1e-6 times the squared range for a feature
        whose range is under 0.01 and that is not constant.
    max_iter : int, default=100
    n_init : int, default=1
        The number of starts. The fit with the highest likelihood is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data", "search"}
        The default is "kmeans". "search" looks for the best optimum, whatever the columns' units.
    weights_init : array-like of shape (n_components,), optional
    means_init : array-like of shape (n_components, n_features), optional
        What is not given beside them comes from the rows nearest to each mean.
    precisions_init : array-like, shaped as `precisions_`, optional
    random_state : int or numpy.random.RandomState, optional
    warm_start : bool, default=False
        Continue from the fitted model, and ignore `n_init`.
    verbose : int, default=0
        1 shows a progress bar and the iterations; 2 adds times and likelihoods.
    verbose_interval : int, default=10
        Iterations between two printed lines.
    n_threads : int, optional
        None or -1 uses every CPU that the process may use. It never changes the result.
    batch_size : int or "auto", optional
        None is exact EM. Otherwise mini-batch EM, for which `max_iter` counts passes.
    half_life : float, optional
        For `partial_fit`: a row's weight halves after so many more rows. None forgets nothing.
    checkpoint : path, optional
        A file in which `fit` keeps its progress, and from which it resumes.
    allow_nan : bool, default=False
        Accept missing values. `fit` is exact EM for values missing at random, and each row is
        scored by the marginal density of the values it has.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
    means_ : array of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : arrays
        Of shape (n_components, n_features, n_features) if "full", (n_components, n_features) if
        "diag" and (n_components,) if "spherical". The tied types lack the first axis.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood in the last E-step.
    lower_bounds_ : list of float
        The same for each iteration.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Present if the columns had names.
    """

    _constraints: ClassVar[dict[str, check.Constraint]] = BaseMixture._constraints | {
        "allow_nan": check.BOOLEAN
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_threads: int | None = None,
        batch_size: int | str | None = None,
        half_life: float | None = None,
        checkpoint: PathLike | None = None,
        allow_nan: bool = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_threads = n_threads
        self.batch_size = batch_size
        self.half_life = half_life
        self.checkpoint = checkpoint
        self.allow_nan = allow_nan

    @classmethod
    def from_parameters(
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
    ) -> Self:
        """A fitted model with these parameters, which are shaped as the attributes are."""
        if np.ndim(means) != 2 or not np.size(means):
            raise ValueError(
                "The parameter 'means' should have the shape of (n_components, n_features), "
                f"but got {np.shape(means)}"
            )
        k, d = np.shape(means)
        model = cls(k, covariance_type=covariance_type)
        check.check_parameters(model, cls._constraints)
        kind = BY_NAME[covariance_type]
        mixture = Mixture.of(
            kind,
            check.checked_mixing_weights(weights, k),
            check.checked_array(means, (k, d), "means"),
            *check.checked_matrices(covariances, kind, kind.shape(k, d), "covariance"),
        )
        model.n_features_in_ = d
        model._publish(Fitted(Run(mixture, converged=True), working_dtype(np.asarray(means).dtype)))
        return model

    def _given(self, kind: Covariance, d: int) -> Given:
        k, weights, means, covariances = self.n_components, None, None, None
        if self.weights_init is not None:
            weights = check.checked_mixing_weights(self.weights_init, k)
        if self.means_init is not None:
            means = check.checked_array(self.means_init, (k, d), "means")
        if self.precisions_init is not None:
            covariances = check.inverse_of_precisions(self.precisions_init, kind, kind.shape(k, d))
        return Given(weights, means, covariances)

    def _rule(self, ridge: Array, starts: Starts) -> Rule:
        return Rule(ridge)
