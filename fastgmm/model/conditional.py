"""A mixture as a distribution: over some of its columns, or given the values of others."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from fastgmm.model.covariance import Array
from fastgmm.model.mixture import Mixture

_NEARER = 1e-50


def marginal(mixture: Mixture, columns: Array) -> Mixture:
    """The mixture of these columns, in this order."""
    kind, covariances = mixture.kind, np.array(mixture.covariances)
    for axis in range(-kind.rank, 0):
        covariances = covariances.take(columns, axis)
    factors = kind.factorise(covariances, 1, jitter=True)
    return replace(
        mixture, means=mixture.means.take(columns, axis=1), covariances=covariances, factors=factors
    )


def condition(mixture: Mixture, columns: Array, values: Array) -> Mixture:
    """The mixture of the other columns, given that these have these values.

    With the given columns g first, a factor is [[F_gg, 0], [F_rg, F_rr]]. F_rr is then the factor
    of the rest, and their mean moves by -inv(F_rr) F_rg (values - mean_g). Unlike a Schur
    complement, that subtracts no covariances, so it stays positive-definite.
    """
    kind, d, g = mixture.kind, mixture.means.shape[1], len(columns)
    others = np.setdiff1d(np.arange(d), columns)
    given, rest = marginal(mixture, columns), marginal(mixture, others)
    gaps = values - given.means
    if kind.rank == 2:
        joint = marginal(mixture, np.r_[columns, others]).factors
        factors, cross = np.ascontiguousarray(joint[..., g:, g:]), kind.stacked(joint)[:, g:, :g]
        roots = kind.roots(factors)[0]
        slopes = np.einsum("kip,kpj->kij", roots, cross)
        with np.errstate(over="ignore", invalid="ignore"):
            means = rest.means - np.einsum("kij,kj->ki", slopes, gaps)
        covariances = kind.precisions(kind.transpose(roots.reshape(factors.shape)))
        rest = replace(rest, means=means, covariances=covariances, factors=factors)
    log_weights = _log_probabilities(given, gaps)
    return replace(rest, weights=np.exp(log_weights), log_weights=log_weights)


def _log_probabilities(mixture: Mixture, gaps: Array) -> Array:
    """Of each component, for a row that lies gaps[c] from its mean.

    Unlike a pass, this keeps those that underflow: they count again in another column's tail.
    """
    kind, factors = mixture.kind, mixture.kind.stacked(mixture.factors)
    with np.errstate(over="ignore", invalid="ignore"):
        white = [kind.whiten(gap[None], factors[c % len(factors)]) for c, gap in enumerate(gaps)]
        joint = np.fmax(mixture.constants - (np.concatenate(white) ** 2).sum(axis=1) / 2, -np.inf)
    if joint.max() == -np.inf:  # so far out, only the direction matters
        return _log_probabilities(mixture, gaps * _NEARER)
    return log_softmax(joint)
