import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastgmm import GaussianMixture, plot
from fastgmm.plot.canvas import PALE
from tests.helpers import each_kind
from tests.plot.drawn import artist, dots, known, legend


@each_kind
def test_ellipses_hold_their_mass(kind):
    (model, matrices), n, mass = known(kind), 20_000, 0.8
    ax = plot.components(model, columns=(3, 1), mass=mass)
    for c, (mean, matrix) in enumerate(zip(model.means_, matrices, strict=True)):
        outline = artist(ax, f"component-{c}").get_xy()
        rows = np.random.default_rng(c).multivariate_normal(mean, matrix, n)[:, [3, 1]]
        share = Path(outline).contains_points(rows).mean()
        assert abs(share - mass) < 4 * np.sqrt(mass * (1 - mass) / n)
        gaps, precision = outline - mean[[3, 1]], np.linalg.inv(matrix[[3, 1]][:, [3, 1]])
        assert_allclose(((gaps @ precision) * gaps).sum(axis=1), -2 * np.log(1 - mass))


def test_ellipses_of_columns_in_very_different_units():
    spreads = np.array([1e9, 1e-6])
    covariance = np.array([[1, 0.9], [0.9, 1]]) * np.outer(spreads, spreads)
    model = GaussianMixture.from_parameters([1], [[0, 0]], [covariance])
    x, y = (artist(plot.components(model), "component-0").get_xy() / spreads).T
    assert_allclose((x * x - 1.8 * x * y + y * y) / 0.19, stats.chi2.ppf(0.95, 2))


@pytest.mark.parametrize("d", [1, 3])
def test_intervals_hold_their_mass(d):
    model, matrices = known(d=d)
    ax = plot.components(model, model.sample(200, 0)[0], columns=-1, mass=0.9)
    for c in range(3):
        normal = stats.norm(model.means_[c, -1], np.sqrt(matrices[c, -1, -1]))
        x = artist(ax, f"component-{c}").get_xy()[:, 0]
        assert_allclose([x.min(), x.max()], normal.interval(0.9))
        x, y = artist(ax, f"curve-{c}").get_data()
        assert_allclose(y, model.weights_[c] * normal.pdf(x))


def test_rows_are_shaded_by_the_whole_model():
    means = [[0, 0, -3], [0, 0, 3]]  # they differ only in the column that is not drawn
    model = GaussianMixture.from_parameters([0.5, 0.5], means, 1.0, "tied_spherical")
    X = np.array([[0, 1, -9], [1, 0, 9], [1, 1, 0], [0, 0, np.log(3) / 6]])
    ax = plot.components(model, X)
    first, second = (np.array(artist(ax, f"component-{c}").get_edgecolor()[:3]) for c in (0, 1))
    expected = [first, second, to_rgb(PALE), (second + to_rgb(PALE)) / 2]
    assert_array_equal(dots(ax, "rows"), X[:, :2])
    assert_allclose(artist(ax, "rows").get_facecolor()[:, :3], expected, atol=1e-9)


def test_a_gross_outlier_is_pinned_to_the_edge():
    X = np.random.default_rng(0).normal(size=(300, 2))
    X[0] = 1e6, 0.5
    ax = plot.components(GaussianMixture(2, random_state=0).fit(X), X)
    assert ax.get_xlim()[1] < 5
    assert_array_equal(dots(ax, "rows"), [[ax.get_xlim()[1], 0.5], *X[1:]])
    assert "beyond the edge (1)" in legend(ax)


def test_empty_components_leave_the_colours_to_the_others():
    weights = np.where(np.arange(7) % 6, 1e-9, 0.5)
    model = GaussianMixture.from_parameters(weights, np.eye(7), 1.0, "tied_spherical")
    ax = plot.components(model)
    assert artist(ax, "component-0").get_edgecolor() != artist(ax, "component-6").get_edgecolor()
    assert [text.get_text() for text in ax.texts] == ["0", "6"]
    assert artist(ax, "component-1").get_linestyle() == ":"
