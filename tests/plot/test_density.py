import numpy as np
import pytest
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastgmm import AnomalyDetector, BayesianGaussianMixture, GaussianMixture, plot
from tests.helpers import blobs
from tests.plot.drawn import artist, dots, known, legend, marginal_density, ordered

ON_GRID = 0.01  # nats: the error of a contour that is interpolated on the grid


def line(ax):
    return artist(ax, "threshold").get_paths()[0]


@pytest.mark.parametrize("kind", ["full", "tied_diag"])
def test_contours_are_of_the_marginal(kind):
    model, matrices = known(kind)
    ax = plot.density(model, columns=(2, 0))
    bands = artist(ax, "density")
    lows, highs = np.r_[-np.inf, bands.levels], np.r_[bands.levels, np.inf]
    for path, low, high in zip(bands.get_paths(), lows, highs, strict=True):
        if len(path):
            found = np.log(marginal_density(model, matrices, [2, 0], path.vertices))
            assert low - ON_GRID < found.min() <= found.max() < high + ON_GRID
    assert bands.colorbar.ax.get_ylabel() == "marginal log-density"


@pytest.mark.parametrize(
    "mixture", [None, GaussianMixture(3), BayesianGaussianMixture(n_components=5)]
)
def test_threshold_of_two_columns(mixture):
    X = blobs(d=2)[0]
    detector = AnomalyDetector(mixture, contamination=0.05, random_state=0).fit(X)
    ax = plot.density(detector, X, columns=(1, 0))
    assert_allclose(detector.decision_function(line(ax).vertices[:, ::-1]), 0, atol=ON_GRID)
    flagged = detector.predict(X) < 0
    assert_array_equal(ordered(dots(ax, "flagged")), ordered(X[flagged, ::-1]))
    assert_array_equal(dots(ax, "rows"), X[~flagged, ::-1])


def test_threshold_of_one_column():
    model = GaussianMixture.from_parameters([1], [[5.0]], [4.0], "spherical")
    ax = plot.density(model, [[5.0], [6.0], [11.0]], threshold=stats.norm.logpdf(9, 5, 2))
    places = [segment[0, 0] for segment in artist(ax, "threshold").get_segments()]
    assert_allclose(places, [1, 9], atol=1e-3)
    assert dots(ax, "flagged")[:, 0].tolist() == [11]
    x, y = artist(ax, "density").get_data()
    assert_allclose(y, stats.norm.logpdf(x, 5, 2))


def test_with_more_columns_the_line_is_the_shadow_of_the_normal_region():
    (model, (matrix,)), threshold = known(k=1), -9.0
    mean, seen = model.means_[0], line(plot.density(model, threshold=threshold)).vertices
    likeliest = mean + (seen - mean[:2]) @ np.linalg.solve(matrix[:2, :2], matrix[:2])
    found = stats.multivariate_normal(mean, matrix).logpdf(likeliest)
    assert_allclose(found, threshold, atol=ON_GRID)


def test_with_more_columns_the_whole_model_flags():
    model = known(spread=1.0)[0]
    X = model.sample(3000, 0)[0]
    threshold = np.quantile(model.score_samples(X), 0.1)
    flagged, ax = model.score_samples(X) < threshold, plot.density(model, X, threshold=threshold)
    assert_array_equal(ordered(dots(ax, "flagged")), ordered(X[flagged, :2]))
    inside = Path(line(ax).vertices).contains_points(X[:, :2])
    assert inside[~flagged].all()
    assert 0 < inside[flagged].mean() < 1
    assert "always flagged outside" in legend(ax)


def test_sampling_keeps_the_worst_rows():
    model = GaussianMixture.from_parameters([1], [[0, 0, 0]], [1.0], "spherical")
    X = model.sample(50_000, 0)[0]
    X[123] = 0.1, 0.2, 50
    ax, flagged = plot.density(model, X, threshold=-8, max_rows=500), model.score_samples(X) < -8
    shown = dots(ax, "flagged").tolist()
    assert [0.1, 0.2] in shown
    assert len(set(map(tuple, shown))) == len(shown)
    assert set(map(tuple, shown)) < set(map(tuple, X[flagged, :2]))
    assert f"flagged ({len(shown)} of {flagged.sum()})" in legend(ax)


def test_equal_flagged_rows_are_all_counted():
    model = GaussianMixture.from_parameters([1], [[0.0]], [1.0], "spherical")
    X = np.r_[np.zeros(20), np.full(30, 4.0)][:, None]
    assert "flagged (30)" in legend(plot.density(model, X, threshold=-5, max_rows=50))


def test_a_narrow_component_is_not_lost_between_grid_lines():
    model = GaussianMixture.from_parameters([0.9, 0.1], [[0, 0], [9, 9]], [1, 1e-8], "spherical")
    vertices = line(plot.density(model, threshold=-6)).vertices
    assert (np.abs(vertices - 9).max(axis=1) < 1e-2).any()


def test_a_threshold_above_every_row():
    X = blobs(50, d=2)[0]
    ax = plot.density(GaussianMixture().fit(X), X, threshold=100)
    assert legend(ax) == ["normal (0)", "flagged (50)"]
