"""Gaussian mixtures: a faster, sturdier drop-in for `sklearn.mixture`."""

from fastgmm.estimators.bayesian import BayesianGaussianMixture
from fastgmm.estimators.gaussian import GaussianMixture

__all__ = ["BayesianGaussianMixture", "GaussianMixture"]
__version__ = "0.1.0"
