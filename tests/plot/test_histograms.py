import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from fastgmm import AnomalyDetector, GaussianMixture, plot
from tests.helpers import blobs
from tests.plot.drawn import artist, known, legend, marginal_density


@pytest.fixture(scope="module")
def labelled():
    X, rng = blobs()[0], np.random.default_rng(0)
    detector = AnomalyDetector(GaussianMixture(3), contamination=0.05, random_state=0).fit(X)
    y = rng.random(len(X)) < 0.1
    return detector, X + y[:, None] * rng.normal(0, 2, X.shape), y


def bars(ax, gid):
    return artist(ax, gid).get_data()[:2]


@pytest.mark.parametrize("kind", ["full", "tied", "spherical"])
def test_marginals(kind):
    model, matrices = known(kind, d=2)
    X, weights = model.sample(500, 0)[0], np.arange(500) % 3
    for column, ax in enumerate(plot.marginals(model, X, sample_weight=weights)):
        x, y = artist(ax, "marginal").get_data()
        assert_allclose(y, marginal_density(model, matrices, [column], x))
        heights, edges = bars(ax, "histogram")
        assert_allclose(heights, np.histogram(X[:, column].repeat(weights), edges, density=True)[0])


def test_hints_name_the_transform():
    z = np.random.default_rng(0).normal(size=3000)
    columns = {
        "log": np.exp(z),
        "sqrt": (z + 2.5) ** 2,
        "log1p": np.floor(np.exp(z + 3)),
        "symmetric": z + 10,
        "negative": np.exp(z) - 1,
        "outlier": np.r_[1e6, z[1:] + 10],
        "constant": np.ones_like(z),
    }
    X = pd.DataFrame(columns)
    panels = plot.marginals(GaussianMixture(covariance_type="diag").fit(X), X)
    notes = [artist(ax, "note").get_text().split("\n")[0].partition("try ")[2] for ax in panels]
    assert notes == ["log", "sqrt", "log1p", "", "", "", ""]


def test_whole_numbers_get_whole_bins():
    X = np.random.default_rng(0).poisson(2, (500, 1))
    heights, edges = bars(plot.marginals(GaussianMixture().fit(X), X)[0], "histogram")
    assert_array_equal(edges, np.arange(X.max() + 2) - 0.5)
    assert_allclose(heights, np.bincount(X[:, 0]) / 500)


def test_very_wide_rows_get_the_first_columns():
    X = np.random.default_rng(0).normal(size=(20, 20_000))
    panels = plot.marginals(GaussianMixture(covariance_type="diag").fit(X), X)
    assert [ax.get_xlabel() for ax in panels] == [f"x{i}" for i in range(16)]
    assert panels[0].figure.get_suptitle() == "the first 16 of 20,000 columns"


def test_scores_part_at_the_threshold(labelled, small_blocks):
    detector, X, _ = labelled
    X = np.r_[X, [[1e4, 0, 0]]]
    ax, scores = plot.scores(detector, X), detector.score_samples(X)
    for gid, sign in ("normal", 1), ("flagged", -1):
        counts, edges = bars(ax, gid)
        own = scores[detector.predict(X) == sign]
        assert_array_equal(counts, np.histogram(np.maximum(own, edges[0]), edges)[0])
    assert artist(ax, "threshold").get_xdata()[0] == detector.offset_
    assert edges[0] > -50
    assert f"first bin: down to {scores.min():.3g}" in legend(ax)


def test_scores_by_label(labelled):
    detector, X, y = labelled
    weights = np.arange(len(X)) % 3
    ax = plot.scores(detector.mixture_, X, np.where(y, -1, 1), sample_weight=weights)
    for gid, which in ("normal", ~y), ("anomalous", y):
        counts, edges = bars(ax, gid)
        own = detector.score_samples(X)[which].repeat(weights[which])
        assert_array_equal(counts, np.histogram(np.maximum(own, edges[0]), edges)[0])


@pytest.mark.parametrize("threshold", [None, -1e6, 50.0])
@pytest.mark.parametrize("X", [[[0.0]], [[1.0], [-1.0]], [[0.0], [1.0], [1e300]]])
def test_scores_of_awkward_rows(X, threshold):
    model = GaussianMixture.from_parameters([1], [[0.0]], [1.0], "spherical")
    ax = plot.scores(model, X, threshold=threshold)
    assert sum(patch.get_data().values.sum() for patch in ax.patches) == len(X)
    assert np.isfinite(ax.get_xlim()).all()


def test_precision_recall(labelled):
    detector, X, y = labelled
    ax, flagged = plot.precision_recall(detector, X, y), detector.predict(X) < 0
    recall, precision = artist(ax, "curve").get_data()
    area = metrics.average_precision_score(y, -detector.score_samples(X))
    assert_allclose(-np.diff(recall) @ precision[:-1], area)
    assert f"average precision {area:.3f}" in legend(ax)
    point = metrics.recall_score(y, flagged), metrics.precision_score(y, flagged)
    assert_allclose(artist(ax, "threshold").get_xydata(), [point])
    assert_allclose(artist(ax, "chance").get_ydata(), y.mean())
    assert len(legend(plot.precision_recall(detector.mixture_, X, y))) == 2
