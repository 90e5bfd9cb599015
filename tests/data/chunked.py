"""The same rows as an array, and as Dask collections."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from fastgmm import GaussianMixture
from tests.helpers import (
    assert_close,
    blobs,
    parameters_of,
)

X = blobs(3000, spread=2.0)[0]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
UNEVEN = (0, 700, 1, 0, 299, 2000, 0)
WEIGHTS = np.random.default_rng(0).exponential(size=len(X))
WEIGHTS[700:1000] = WEIGHTS[::7] = 0  # two whole chunks of UNEVEN
TOLERANCE = {np.float64: 1e-8, np.float32: 1e-4}


def model(cls=GaussianMixture, **options):
    return cls(3, **{"random_state": 0, "max_iter": 4, "tol": 0} | options)


def uneven(array=X):
    return da.from_array(array, (UNEVEN, *array.shape[1:]))


def unknown(array=X):
    return uneven(array)[da.ones(len(array), chunks=(UNEVEN,), dtype=bool)]


def frame(table=FRAME):
    ends = np.cumsum(UNEVEN)
    return dd.from_map(lambda stop, size: table.iloc[stop - size : stop], ends, UNEVEN)


def assert_same_fit(got, want, dtype=np.float64):
    assert got.n_iter_ == want.n_iter_
    assert got.means_.dtype == want.means_.dtype
    assert_close(
        (*parameters_of(got), got.lower_bounds_),
        (*parameters_of(want), want.lower_bounds_),
        TOLERANCE[dtype],
    )


def spoiled(value):
    bad = X.copy()
    bad[1234, 2] = value
    return bad
