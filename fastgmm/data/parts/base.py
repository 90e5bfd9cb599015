"""What every reader provides."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fastgmm.model.covariance import Array
from fastgmm.model.tile import FLOAT64


class Part(ABC):
    """A file or an object with rows. `columns` are positions, in the order wanted."""

    label: str
    n_columns: int
    names: list[str] | None = None
    n_rows: int | None = None  # None if only reading it can tell
    seekable = False  # whether `take` works, and quickly
    parsed = False  # whether reading it is so slow that a fit should do it once
    columnar = False  # whether columns that are not wanted cost nothing
    any_thread = True  # whether another thread than the caller's may read it
    allow_nan = False  # whether text may have missing values, which become NaN

    @abstractmethod
    def chunks(self, columns: Sequence[int], size: int) -> Iterator[Array]:
        """All rows in order, preferably `size` at a time."""

    def take(self, columns: Sequence[int], starts: Array, stops: Array) -> Array:
        """The rows in these ranges."""
        raise NotImplementedError

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        return FLOAT64

    def check_unchanged(self) -> None:  # noqa: B027 (only files can tell)
        """Raise if the rows are no longer those that were opened."""

    def describe(self, column: int) -> str:
        return f"column {column if self.names is None else repr(self.names[column])}"


class File(Part):
    def __init__(self, path: Path) -> None:
        self.label, self.path = str(path), path.absolute()
        self._signature = self._read_signature()

    def check_unchanged(self) -> None:
        if self._read_signature() != self._signature:
            raise ValueError(f"{self.label} changed while it was being read. Start again.")

    def _read_signature(self) -> tuple[int, ...] | None:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns, status.st_ino


def select(X: Array, columns: Sequence[int]) -> Array:
    """X[:, columns], as a view if they are neighbours."""
    first, count = columns[0], len(columns)
    neighbours = list(columns) == list(range(first, first + count))
    return X[:, first : first + count] if neighbours else X.take(columns, axis=1)


def find_columns(wanted: Sequence[str], names: Sequence[str], label: str) -> list[int]:
    """The position of each name: in another letter case if need be, and if that is free."""
    exact, folded, taken = defaultdict(list), defaultdict(list), set(wanted)
    for j, name in enumerate(names):
        exact[name].append(j)
        if name not in taken:
            folded[name.casefold()].append(j)
    positions = []
    for name in wanted:
        found = exact.get(name) or folded.pop(name.casefold(), [])
        if len(found) > 1:
            raise ValueError(f"{label} has {len(found)} columns named {name!r}.")
        if not found:
            shown = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
            raise ValueError(f"{label} has no column {name!r}. Its columns are {shown}.")
        positions += found
    return positions
