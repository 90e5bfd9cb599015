"""What runs on a worker: a function of one chunk's rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.data.rows import Rows, checked_weights
from fastgmm.data.table import Sliced, as_array, column_names
from fastgmm.model.covariance import Array


@dataclass(frozen=True)
class Place:
    """Where a chunk lies in the whole."""

    number: int
    first_row: int | None  # None if the sizes of the chunks are not known
    weight_before: float


class Chunk(Sliced):
    def __init__(self, source: Any, dtype: np.dtype, place: Place) -> None:
        self._first_row, self.weight_before = place.first_row or 0, place.weight_before
        if place.first_row is None:
            self.label = f"X, chunk {place.number}"
        super().__init__(source, dtype)

    def locate(self, row: int, column: int) -> str:
        return super().locate(self._first_row + row, column)


@dataclass(frozen=True, eq=False)
class Job:
    """All that the chunks have in common. It is sent once, however many there are."""

    function: Callable[[Rows], Any]
    if_empty: Any  # the result for a chunk with no rows, which `function` never sees
    n_columns: int
    names: Sequence[Any] | None
    dtype: np.dtype  # of the table
    lanes: np.dtype
    allow_nan: bool
    found_holes: bool | None  # in any chunk

    def rows(self, source: Any, weights: Array | None, place: Place) -> Rows:
        if source.shape[1:] != (self.n_columns,) or column_names(source) != self.names:
            raise ValueError(
                f"Chunk {place.number} of X has shape {source.shape} and column names "
                f"{column_names(source)}, but X declares {self.names or self.n_columns} as columns."
            )
        weights = checked_weights(weights, len(source), place.first_row or 0)
        rows = Rows(Chunk(source, self.dtype, place), weights, 1)  # Dask runs chunks side by side
        rows.dtype, rows.allow_nan = self.lanes, self.allow_nan
        rows.found_holes = self.found_holes
        return rows

    def run(self, place: Place, weights: Array | None, *pieces: Any) -> Any:
        if not pieces[0].shape[0]:
            return self.if_empty
        source = pieces[0] if len(pieces) == 1 else np.hstack(list(map(as_array, pieces)))
        return self.function(self.rows(source, weights, place))
