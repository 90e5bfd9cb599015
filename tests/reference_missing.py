"""EM for incomplete rows, a row at a time, from the covariances of the observed columns."""

import numpy as np
from scipy import special

from tests.reference import as_matrices


def conditionals(X, weights, means, covariances, kind):
    """For each row and component: log-density with the weight, distance, mean and covariance."""
    (n, d), k = X.shape, len(means)
    matrices = as_matrices(covariances, kind, k, d)
    joint, distances = np.empty((2, n, k))
    fills, spreads = np.empty((n, k, d)), np.zeros((n, k, d, d))
    patterns, which = np.unique(np.isnan(X), axis=0, return_inverse=True)
    for number, missing in enumerate(patterns):
        rows, o, m = np.flatnonzero(which == number), *map(np.flatnonzero, (~missing, missing))
        observed, cross = matrices[:, o[:, None], o], matrices[:, o[:, None], m]
        gaps = X[rows][:, None, o].astype(float) - means[:, o]
        pull = np.linalg.solve(observed, gaps.transpose(1, 2, 0))
        distances[rows] = np.einsum("nko,kon->nk", gaps, pull)
        log_norms = np.linalg.slogdet(2 * np.pi * observed)[1]
        joint[rows] = np.log(weights) - (distances[rows] + log_norms) / 2
        fills[rows] = X[rows, None]
        fills[np.ix_(rows, range(k), m)] = means[:, m] + np.einsum("kom,kon->nkm", cross, pull)
        explained = cross.swapaxes(1, 2) @ np.linalg.solve(observed, cross)
        spreads[np.ix_(rows, range(k), m, m)] = matrices[:, m[:, None], m] - explained
    return joint, distances, fills, spreads


def impute(X, *parameters):
    joint, _, fills, spreads = conditionals(X, *parameters)
    resp = special.softmax(joint, axis=1)
    mean = np.einsum("nk,nkd->nd", resp, fills)
    each = np.einsum("nkii->nki", spreads) + (fills - mean[:, None]) ** 2
    return mean, np.sqrt(np.einsum("nk,nkd->nd", resp, each))


def iteration(X, parameters, kind, sample_weight=None, reg=1e-6):
    """The new parameters, and the mean log-likelihood under the old."""
    joint, _, fills, spreads = conditionals(X, *parameters, kind)
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    resp = special.softmax(joint, axis=1) * weights[:, None]
    counts = resp.sum(axis=0)
    means = np.einsum("nk,nkd->kd", resp, fills) / counts[:, None]
    gaps = fills - means
    full = np.einsum("nk,nkij->kij", resp, spreads + gaps[..., None] * gaps[:, :, None])
    full = full / counts[:, None, None] + reg * np.eye(X.shape[1])
    if "diag" in kind or "spherical" in kind:
        full = np.einsum("kii->ki", full)
    if "spherical" in kind:
        full = full.mean(axis=1)
    covariances = np.average(full, axis=0, weights=counts) if "tied" in kind else full
    bound = np.average(special.logsumexp(joint, axis=1), weights=weights)
    return (counts / counts.sum(), means, covariances), bound


def punched(X, share, seed=0):
    """A copy in which each value is missing with this probability."""
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X).astype(X.dtype)
