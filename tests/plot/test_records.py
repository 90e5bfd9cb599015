import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import AutoGaussianMixture, BayesianGaussianMixture, GaussianMixture, plot
from tests.helpers import blobs
from tests.plot.drawn import artist, legend


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (GaussianMixture(3), ("iteration", "mean log-likelihood")),
        (GaussianMixture(3, batch_size=100), ("pass", "mean log-likelihood")),
        (BayesianGaussianMixture(n_components=3), ("iteration", "variational lower bound")),
        (AutoGaussianMixture(3, "full"), ("iteration", "mean log-likelihood")),
    ],
)
def test_convergence(model, labels):
    ax = plot.convergence(model.set_params(random_state=0).fit(blobs(spread=1.5)[0]))
    assert_array_equal(artist(ax, "bounds").get_xydata(), list(enumerate(model.lower_bounds_, 1)))
    assert (ax.get_xlabel(), ax.get_ylabel()) == labels


@pytest.fixture
def auto():
    return AutoGaussianMixture([3, 1, 2, 4], ["full", "diag"], random_state=0).fit(blobs(300)[0])


def test_selection(auto):
    X = blobs(300)[0]
    for criterion in "bic", "aic", "icl":
        ax = plot.selection(auto, criterion=None if criterion == "bic" else criterion)
        winner = auto.best_params_["n_components"], getattr(auto, criterion)(X)
        assert_allclose(artist(ax, "winner").get_xydata(), [winner])
        for kind in "full", "diag":
            k, values = artist(ax, kind).get_data()
            assert k.tolist() == [1, 2, 3, 4]
            one = GaussianMixture(covariance_type=kind).fit(X)
            assert_allclose(values[0], getattr(one, criterion)(X))


def test_selection_marks_unsound_candidates(auto):
    results = auto.results_  # its first rows are full, with 3, 1, 2 and 4 components
    results["collapsed"][:], results["converged"][:] = False, True
    results["converged"][1], results["bic"][2] = False, np.nan
    results["collapsed"][3], results["bic"][3] = True, -1e9
    ax = plot.selection(auto)
    assert np.isnan(artist(ax, "full").get_ydata()).tolist() == [False, True, False, True]
    assert artist(ax, "full-collapsed").get_xydata().tolist() == [[4, ax.get_ylim()[0]]]
    assert artist(ax, "full-unconverged").get_xydata().tolist() == [[1, results["bic"][1]]]
    assert ax.get_ylim()[0] > 0
    assert legend(ax)[-3:] == ["collapsed (1)", "not converged (1)", "failed, not drawn (1)"]
