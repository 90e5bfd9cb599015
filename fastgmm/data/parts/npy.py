"""NumPy's `.npy` files.

They are read, not mapped: mapped pages count as resident memory, and a mapped file that shrinks
kills the process.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from io import FileIO
from pathlib import Path

import numpy as np

from fastgmm.data.parts.base import File, select
from fastgmm.model.covariance import Array


def read_ranges(file: FileIO, offset: int, row: np.dtype, starts: Array, stops: Array) -> Array:
    """Ranges of rows of type `row`, joined, from a file whose first row is at `offset`."""
    out = np.empty(int((stops - starts).sum()), row)
    target, size, filled = out.reshape(-1).view(np.uint8).data, row.itemsize, 0
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        file.seek(offset + start * size)
        end = filled + (stop - start) * size
        while filled < end:
            count = file.readinto(target[filled:end])
            if not count:
                raise ValueError(f"{file.name} changed while it was being read. Start again.")
            filled += count
    return out


class Npy(File):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            mapped = np.load(self.path, mmap_mode="r", allow_pickle=False)
        except Exception as error:  # a damaged header can raise nearly anything
            raise ValueError(
                f"{self.label} is truncated, damaged or not an array of numbers: {error}"
            ) from None
        self._dtype, self._offset, fields = mapped.dtype, mapped.offset, mapped.dtype.names
        if mapped.ndim not in ((1,) if fields else (1, 2)):
            raise ValueError(
                f"{self.label} must hold rows and columns, but has shape {mapped.shape}."
            )
        if self._offset + mapped.nbytes < self.path.stat().st_size:
            raise ValueError(
                f"{self.label} has more data than its header says. Were several arrays saved in it?"
            )
        self.names = list(fields) if fields else None
        self.n_rows = self._length = len(mapped)
        self.n_columns = len(fields) if fields else mapped.shape[1] if mapped.ndim == 2 else 1
        self.seekable = mapped.flags.c_contiguous

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        dtypes = [self._dtype[column] if self.names else self._dtype for column in columns]
        for column, dtype in zip(columns, dtypes, strict=True):
            if dtype.kind not in "fiub":
                raise ValueError(
                    f"{self.label}, {self.describe(column)} holds {dtype}, not real numbers."
                )
        return np.result_type(*set(dtypes))

    def chunks(self, columns: Sequence[int], size: int) -> Iterator[Array]:
        for start in range(0, self._length, size):
            stop = min(start + size, self._length)
            yield self.take(columns, np.array([start]), np.array([stop]))

    def take(self, columns: Sequence[int], starts: Array, stops: Array) -> Array:
        with FileIO(self.path) as file:
            if not self.seekable:  # stored column by column
                before = self._length * np.array(columns)[:, None]
                ranges = (before + starts).ravel(), (before + stops).ravel()
                return (
                    read_ranges(file, self._offset, self._dtype, *ranges)
                    .reshape(len(columns), -1)
                    .T
                )
            if self.names:
                records = read_ranges(file, self._offset, self._dtype, starts, stops)
                return np.array([records[self.names[column]] for column in columns]).T
            row = np.dtype((self._dtype, (self.n_columns,)))
            return select(read_ranges(file, self._offset, row, starts, stops), columns)
