"""Compare the default AnomalyDetector with IsolationForest: ROC-AUC by set, and scoring speed."""

import argparse
import sys
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from bench.common import Report, print_machine, seconds
from fastgmm import AnomalyDetector

METHODS = (AnomalyDetector, IsolationForest)
SEEDS = range(5)


def labelled_sets(folder):
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as arrays:
            yield path.stem, arrays["X"], arrays["y"] == 1


def bundled_sets():
    """scikit-learn's own data, with one class thinned out to be the anomalies."""
    for name, load, label, count in (
        ("breast cancer, few", datasets.load_breast_cancer, 0, 21),
        ("breast cancer, many", datasets.load_breast_cancer, 0, 200),
        ("wine", datasets.load_wine, 0, 10),
        ("digit 0", datasets.load_digits, 0, 50),
        ("digit 4", datasets.load_digits, 4, 50),
    ):
        X, y = load(return_X_y=True)
        rare = np.random.default_rng(0).choice(np.flatnonzero(y == label), count, replace=False)
        rows = np.r_[np.flatnonzero(y != label), rare]
        yield name, X[rows], y[rows] == label


def areas(X, y, seed):
    """Each method's ROC-AUC on 40% of the rows: fitted to the rest, then to its normal rows."""
    train, test, y_train, y_test = train_test_split(
        X, y, test_size=0.4, stratify=y, random_state=seed
    )
    return [
        roc_auc_score(y_test, -method(random_state=seed).fit(rows).score_samples(test))
        for rows in (train, train[~y_train])
        for method in METHODS
    ]


def accuracy(sets):
    """Print a table of the sets, and return its means."""
    methods = [f"{rows}: {name}" for rows in ("dirty", "clean") for name in ("fastgmm", "forest")]
    Report.line("set", "rows", "columns", "anomalies", *methods)
    Report.line(*["---"] * 8)
    table = []
    for name, X, y in sets:
        table.append(np.mean([areas(X, y, seed) for seed in SEEDS], axis=0))
        shape = f"{len(X):,}", X.shape[1], f"{y.mean():.1%}"
        Report.line(name, *shape, *(f"{area:.3f}" for area in table[-1]))
    means = np.mean(table, axis=0)
    Report.line("mean", "", "", "", *(f"{area:.3f}" for area in means))
    print()
    return means


def speed_up(X):
    """On 100,000 rows, so that the forest's fixed cost for each call does not count."""
    rows = X[np.random.default_rng(0).integers(len(X), size=100_000)]
    models = [method(random_state=0).fit(X) for method in METHODS]
    ours, forest = (seconds(lambda model=model: model.score_samples(rows)) for model in models)
    return forest / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=".npz files that hold X, and y = 1 for anomalies")
    folder = parser.parse_args().folder
    if not (sets := list(labelled_sets(folder))):
        parser.error(f"{folder} has no .npz files")
    print_machine()
    means = accuracy(sets)
    accuracy(bundled_sets())
    report = Report("what", "detail")
    for rows, (ours, forest) in zip(("dirty", "clean"), means.reshape(2, 2), strict=True):
        report.add("mean ROC-AUC less the forest's", f"{rows} rows", value=ours - forest, least=0)
    for name, X, _ in sets:
        report.add("scoring, times faster than the forest", name, value=speed_up(X), least=5)
    return report.missed


if __name__ == "__main__":
    sys.exit(main())
