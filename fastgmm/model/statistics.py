"""What a pass learns from rows: statistics that add."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastgmm.model.covariance import Array, Covariance


@dataclass(frozen=True, eq=False)
class Statistics:
    """Each component's weight of rows, their mean, and their scatter about that mean."""

    kind: Covariance
    counts: Array  # (k,)
    means: Array  # (k, d); an empty component has the place it had before
    scatter: Array
    log_likelihood: float = 0.0  # of the rows, under the mixture that shared them out
    entropy: float = 0.0  # of their responsibilities

    @property
    def total(self) -> float:
        return float(self.counts.cumsum()[-1])  # in the kernels' order, for the same bits

    def recounted(self, counts: Array) -> Statistics:
        """The same means and covariances, as if these were the counts."""
        old, new = self.kind.per_scatter(self.counts), self.kind.per_scatter(counts)
        ratio = np.divide(new, old, out=np.zeros_like(old), where=old > 0)
        overall = float(counts.sum()) / self.total
        totals = self.log_likelihood * overall, self.entropy * overall
        return Statistics(self.kind, counts, self.means, self.scatter * ratio, *totals)

    def __add__(self, other: Statistics) -> Statistics:
        counts, gap = self.counts + other.counts, other.means - self.means
        share = np.divide(other.counts, counts, out=np.zeros_like(counts), where=counts > 0)
        return Statistics(
            self.kind,
            counts,
            self.means + share[:, None] * gap,
            self.scatter + other.scatter + self.kind.outer(self.counts * share, gap),
            self.log_likelihood + other.log_likelihood,
            self.entropy + other.entropy,
        )

    def __mul__(self, factor: float) -> Statistics:
        return replace(
            self,
            counts=self.counts * factor,
            scatter=self.scatter * factor,
            log_likelihood=self.log_likelihood * factor,
            entropy=self.entropy * factor,
        )
