"""Finding what was drawn, and independent answers to compare it with."""

import numpy as np
from scipy import stats

from fastgmm import GaussianMixture
from tests.helpers import random_parameters


def artist(ax, gid):
    (found,) = [child for child in ax.get_children() if child.get_gid() == gid]
    return found


def dots(ax, gid):
    return np.asarray(artist(ax, gid).get_offsets())


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def ordered(rows):
    return rows[np.lexsort(rows.T)]


def known(kind="full", k=3, d=4, spread=2.0):
    """A model, and its covariances as k matrices."""
    weights, means, covariances = random_parameters(kind, k, d, np.random.default_rng(0), spread)
    each = [covariances] * k if kind.startswith("tied") else covariances
    matrices = np.array([c if np.ndim(c) == 2 else c * np.eye(d) for c in each])
    return GaussianMixture.from_parameters(weights, means, covariances, kind), matrices


def marginal_density(model, matrices, columns, points):
    return sum(
        weight * stats.multivariate_normal(mean[columns], matrix[columns][:, columns]).pdf(points)
        for weight, mean, matrix in zip(model.weights_, model.means_, matrices, strict=True)
    )
