"""Print the time of one EM iteration beside the peers'. Fails if a target is missed."""

import logging
import sys
import warnings
from importlib.util import find_spec

import numpy as np
import sklearn.mixture
from threadpoolctl import threadpool_limits

import fastgmm
from bench.common import DTYPES, TARGETS, Report, per_iteration, print_machine
from bench.peak import fma_peak


def iteration(module, case, X, iterations, repeats=3):
    def fit(n):
        module.GaussianMixture(**case.from_truth(n, X.dtype)).fit(X)

    return per_iteration(fit, iterations, repeats)


def scikit_learn(case, X):
    """At its best: BLAS threads help on some shapes and hurt on others."""
    with threadpool_limits(1):
        serial = iteration(sklearn.mixture, case, X, 3, repeats=2)
    return min(serial, iteration(sklearn.mixture, case, X, 3, repeats=2))


def torchgmm(case, X):
    import torch
    from torchgmm.bayes import GaussianMixture

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    rows, means = torch.from_numpy(X), torch.from_numpy(case.means().astype(X.dtype))
    torch.set_default_dtype(rows.dtype)

    def fit(n):
        trainer = {"max_epochs": n, "accelerator": "cpu", "enable_progress_bar": False}
        trainer["precision"] = 8 * X.itemsize
        options = {"init_means": means, "convergence_tolerance": 0, "trainer_params": trainer}
        GaussianMixture(case.k, covariance_type=case.kind, **options).fit(rows)

    return per_iteration(fit, 3, repeats=2)


def main():
    peers = {"scikit-learn": scikit_learn}
    if find_spec("torchgmm"):
        peers["torchgmm"] = torchgmm
    print_machine(*(["torch", "torchgmm"] if len(peers) > 1 else []))
    peak = fma_peak()
    print(f"FMA peak: {2e-9 * peak:.0f} GFLOP/s in float64. Times are ms, float64 / float32.")
    print("Ratios are geometric means of the two; the target is the one over scikit-learn.\n")
    report = Report("case", *peers, "fastgmm", "of FMA peak", "over fastest peer")
    for case, target in TARGETS.items():
        data = [case.rows(dtype) for dtype in DTYPES]
        ours = np.array([iteration(fastgmm, case, X, 10) for X in data])
        theirs = np.array([[peer(case, X) for X in data] for peer in peers.values()])

        def ratio(times, ours=ours):
            return np.sqrt(np.prod(times / ours))

        cells = [
            " / ".join(f"{float(f'{1e3 * t:.3g}'):g}" for t in times) for times in (*theirs, ours)
        ]
        floor = case.multiply_adds() / peak * np.array([1, 0.5])
        shares = f"{ratio(floor):.0%}", f"{ratio(theirs.min(axis=0)):.3g}"
        report.add(case, *cells, *shares, value=ratio(theirs[0]), least=target)
    return report.missed


if __name__ == "__main__":
    sys.exit(main())
