"""The parts of a scan as one table: columns matched by name, and rows cut into even blocks."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from fastgmm.data.atomic import PathLike
from fastgmm.data.parts.base import File, Part, find_columns
from fastgmm.data.table import Table, block_rows, numbers, working_dtype
from fastgmm.model.covariance import Array

Column = str | int


class Joined(Table):
    """`columns` are all by default. A `weight` column comes last, and is not among the default."""

    def __init__(
        self,
        parts: Sequence[Part],
        columns: Sequence[Column] | None,
        weight: str | None,
        dtype: np.dtype | None,
    ) -> None:
        self._parts, first = parts, parts[0]
        self.label = first.label + (f" and {len(parts) - 1} more" if parts[1:] else "")
        self.weighted = weight is not None
        last = [] if weight is None else _positions(first, [weight])
        chosen = range(first.n_columns) if columns is None else _positions(first, columns)
        chosen = [column for column in chosen if column not in last]
        if not chosen:
            raise ValueError(f"{first.label} has no columns of features.")
        self._columns = [_match(part, first, chosen + last, columns is None) for part in parts]
        self.n_columns = len(chosen + last)
        self.names = None if first.names is None else [first.names[j] for j in chosen + last]
        pairs = list(zip(parts, self._columns, strict=True))
        found = {
            working_dtype(part.dtype(own[: len(chosen)])) for part, own in pairs if part.n_rows != 0
        }
        self.dtype = np.result_type(*found or [np.float64]) if dtype is None else dtype
        self.seekable = all(part.seekable for part in parts)
        self.parsed = any(part.parsed for part in parts)
        self.read_ahead = all(part.any_thread for part in parts)
        self._lengths = [part.n_rows for part in parts]
        self._count_rows()

    def blocks(self, size: int) -> Iterator[Array]:
        self.check_unchanged()
        block, filled = np.empty((0, 0)), 0
        for chunk in self._chunks(size):
            while len(chunk):
                count = min(size - filled, len(chunk))
                if count == size:
                    block = chunk[:count]
                else:
                    if not filled:
                        block = np.empty_like(chunk, self.dtype, shape=(size, self.n_columns))
                    block[filled : filled + count] = chunk[:count]
                chunk, filled = chunk[count:], (filled + count) % size
                if not filled:
                    yield block
        self._count_rows()
        if not self.n_rows:
            raise ValueError(f"There are no rows in {self.label}.")
        if filled:
            yield block[:filled]

    def take(self, starts: Array, stops: Array) -> Array:
        out = np.empty((int((stops - starts).sum()), self.n_columns), self.dtype)
        filled = first = 0
        for part, columns, length in zip(self._parts, self._columns, self._lengths, strict=True):
            assert length is not None
            lows, highs = np.maximum(starts - first, 0), np.minimum(stops - first, length)
            for ranges in _groups(lows[lows < highs], highs[lows < highs], _most_rows(part)):
                piece = numbers(part.take(columns, *ranges), self)
                part.check_unchanged()
                if len(piece) == len(out):
                    return piece
                out[filled : filled + len(piece)] = piece
                filled += len(piece)
            first += length
        return out

    def check_unchanged(self) -> None:
        for part in self._parts:
            part.check_unchanged()

    def includes(self, path: PathLike) -> bool:
        files = [part.path for part in self._parts if isinstance(part, File)]
        return os.path.exists(path) and any(os.path.samefile(path, file) for file in files)

    def locate(self, row: int, column: int) -> str:
        number = 0
        while (
            number + 1 < len(self._parts)
            and (length := self._lengths[number]) is not None
            and row >= length
        ):
            number, row = number + 1, row - length
        part = self._parts[number]
        return f"{part.label}, row {row}, {part.describe(self._columns[number][column])}"

    def _chunks(self, size: int) -> Iterator[Array]:
        before = 0
        for number, (part, columns) in enumerate(zip(self._parts, self._columns, strict=True)):
            count, expected = 0, self._lengths[number]
            for chunk in part.chunks(columns, min(size, _most_rows(part))):
                count += len(chunk)
                if expected is not None and count > expected:
                    break
                yield numbers(chunk, self, before + count - len(chunk))
            part.check_unchanged()
            if expected not in (None, count):
                raise ValueError(
                    f"The rows of {part.label} changed between passes: there were {expected:,}, "
                    f"and now there are {'more' if count > expected else f'{count:,}'}. Every pass "
                    "must give the same rows; for rows that can be read only once, use partial_fit."
                )
            self._lengths[number] = count
            before += count

    def _count_rows(self) -> None:
        known = [length for length in self._lengths if length is not None]
        self.n_rows = sum(known) if len(known) == len(self._parts) else None


def _most_rows(part: Part) -> int:
    """To read at once. Rows come with all their columns, however few are wanted."""
    return sys.maxsize if part.columnar else 2 * block_rows(part.n_columns)


def _groups(starts: Array, stops: Array, most: int) -> Iterator[tuple[Array, Array]]:
    """The same rows, as groups of ranges with at most so many."""
    ends = (stops - starts).cumsum()
    for before in range(0, ends[-1] if len(ends) else 0, most):
        lows = np.maximum(starts, stops - (ends - before))
        highs = np.minimum(stops, stops - (ends - min(before + most, ends[-1])))
        yield lows[lows < highs], highs[lows < highs]


def _positions(part: Part, columns: Sequence[Column]) -> list[int]:
    wanted = [column for column in columns if isinstance(column, str)]
    if wanted and part.names is None:
        raise ValueError(f"{part.label} has no column names, so no column {wanted[0]!r}.")
    found = iter(find_columns(wanted, part.names or [], part.label))
    for column in columns:
        if not isinstance(column, str) and not -part.n_columns <= column < part.n_columns:
            raise ValueError(f"{part.label} has {part.n_columns} columns, so no column {column}.")
    return [next(found) if isinstance(c, str) else int(c) % part.n_columns for c in columns]


def _match(part: Part, first: Part, columns: list[int], whole: bool) -> list[int]:
    """Where `part` has the `columns` of `first`. If `whole`, it may have no others."""
    if (part.names is None) != (first.names is None):
        named, unnamed = (first, part) if part.names is None else (part, first)
        raise ValueError(
            f"{named.label} has column names, but {unnamed.label} has none to match them."
        )
    if part.names is None or first.names is None:
        if part.n_columns != first.n_columns:
            raise ValueError(
                f"{part.label} has {part.n_columns} columns, {first.label} has {first.n_columns}."
            )
        return columns
    found = find_columns([first.names[column] for column in columns], part.names, part.label)
    for extra in sorted(set(range(part.n_columns)) - set(found))[:1] if whole else []:
        raise ValueError(f"{part.label} has a {part.describe(extra)} that {first.label} lacks.")
    return found
