"""What the readers that stand on pyarrow share. Importing this needs the `files` extra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgmm.model.covariance import Array

try:
    import pyarrow as pa
    from pyarrow import csv, parquet
except ImportError as error:
    raise ImportError(
        "Reading Parquet and text files needs pyarrow, which fastgmm's 'files' extra installs: "
        "pip install pyarrow"
    ) from error

__all__ = ["csv", "pa", "parquet", "to_array"]


def to_array(columns: Sequence[Any], dtype: np.dtype) -> Array:
    """Arrow columns side by side, in column-major order. Nulls become NaN."""
    out, kind = np.empty((len(columns), len(columns[0])), dtype), pa.from_numpy_dtype(dtype)
    for target, column in zip(out, columns, strict=True):
        target[:] = column if column.type == kind else column.cast(kind, safe=False)
    return out.T
