"""EM written the obvious way, in NumPy and SciPy. Every fast path is held to it."""

import numpy as np
from scipy import special


def as_matrices(covariances, kind, k, d):
    covariances = np.asarray(covariances, float)
    if kind in ("full", "tied"):
        return np.broadcast_to(covariances, (k, d, d))
    return covariances.reshape(1 if "tied" in kind else k, -1, 1) * np.eye(d) * np.ones((k, 1, 1))


def mahalanobis(X, means, covariances, kind):
    gaps = np.asarray(X, float)[:, None, :] - means
    precisions = np.linalg.inv(as_matrices(covariances, kind, *means.shape))
    return np.einsum("nki,kij,nkj->nk", gaps, precisions, gaps, optimize=True)


def e_step(X, weights, means, covariances, kind):
    """Log-densities (n,) and responsibilities (n, k)."""
    matrices = as_matrices(covariances, kind, *means.shape)
    log_norms = np.linalg.slogdet(2 * np.pi * matrices)[1]
    joint = np.log(weights) - (mahalanobis(X, means, covariances, kind) + log_norms) / 2
    return special.logsumexp(joint, axis=1), special.softmax(joint, axis=1)


def m_step(X, resp, kind, reg=1e-6):
    X, counts = np.asarray(X, np.longdouble), resp.sum(axis=0)
    means = resp.T @ X / resp.astype(X.dtype).sum(axis=0)[:, None]
    full = np.array(
        [(r * (X - m).T) @ (X - m) / r.sum() for r, m in zip(resp.T, means, strict=True)], float
    )
    full += reg * np.eye(X.shape[1])
    covariances = {
        "full": full,
        "tied": np.average(full, axis=0, weights=counts),
        "diag": np.einsum("kii->ki", full),
        "spherical": np.einsum("kii->ki", full).mean(axis=1),
        "tied_diag": np.average(full, axis=0, weights=counts).diagonal(),
        "tied_spherical": np.average(full, axis=0, weights=counts).diagonal().mean(),
    }[kind]
    return counts / counts.sum(), means.astype(float), covariances


def em(X, parameters, kind, iterations, sample_weight=None):
    for _ in range(iterations):
        resp = e_step(X, *parameters, kind)[1]
        parameters = m_step(
            X, resp if sample_weight is None else resp * sample_weight[:, None], kind
        )
    return parameters
