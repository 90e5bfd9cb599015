"""A pytest plugin that puts our classes in scikit-learn's place, for its own mixture tests."""

import sklearn.mixture

import fastgmm

sklearn.mixture.GaussianMixture = fastgmm.GaussianMixture
sklearn.mixture.BayesianGaussianMixture = fastgmm.BayesianGaussianMixture
