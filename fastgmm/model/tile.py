"""The scratch memory of a pass, and the steps that fill and empty it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastgmm.kernels import cpu, tiles
from fastgmm.kernels.driver import COUNT, PerRow, Program, Relative

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

_FEATURE_BYTES = 2048  # a feature's rows: enough to pay for the sum across lanes that ends a loop
_CACHE_BYTES = 512 << 10  # what the rows of a tile may take of a level 2 cache
_ONE = np.ones(1)


class Block(NamedTuple):
    """Rows as kernels take them: native numbers, contiguous along one axis."""

    X: np.ndarray  # (n, d)
    weights: np.ndarray | None = None  # (n,), contiguous float64


class Tile:
    """A program under construction whose first steps load rows into `x` and weights into `w`.

    `r` has a line for each of `k` components, and `line` is one more. `d` is the padded feature
    count; all padding is zero.
    """

    def __init__(self, real: np.dtype, n_features: int, k: int, initial: float = 0.0) -> None:
        self.real, self.n_features, self.k = real, n_features, k
        self.side = cpu.side(n_features)
        self.d, self.grouped_k = cpu.round_up(n_features, self.side), cpu.round_up(k, cpu.GROUP)
        wide = cpu.wide(real)
        room = min(_FEATURE_BYTES, _CACHE_BYTES // self.d, 8 * _CACHE_BYTES // k) // real.itemsize
        self.rows = max(wide, room // wide * wide)
        self.pitch = self.rows + 64 // real.itemsize  # off a power of two, to spread cache sets
        self.program = Program(self.rows, work=16 * n_features + 32 * k, initial=initial)
        self.x, self.r = self.lines(self.d), self.lines(self.grouped_k)
        self.w, self.line = self.lines(1), self.lines(1)
        self._load_rows, self._load_weights = self.program.add(0), self.program.add(0)
        self._store: tuple[int, Relative, int] | None = None

    def lines(self, count: int) -> Relative:
        """Reserve scratch memory for `count` numbers a row."""
        return self.program.scratch(count * self.pitch * self.real.itemsize)

    def pad(self, values: np.ndarray, *shape: int) -> np.ndarray:
        """`values` as an operand: in the lanes' type, with zeros added up to `shape`."""
        if values.shape == shape:
            return np.ascontiguousarray(values, self.real)
        padded = np.zeros(shape, self.real)
        padded[tuple(map(slice, values.shape))] = values
        return padded

    def add(self, address: int, *arguments: int | Relative | np.ndarray, work: int = 0) -> None:
        self.program.add(address, *arguments, COUNT)
        self.program.work += work

    def add_output(self, values: Relative, count: int) -> None:
        """Copy `count` lines to the `out` of `run`."""
        self._store = self.program.add(0), values, count

    def run(self, block: Block, n_threads: int, out: np.ndarray | None = None) -> None:
        X, weights = block
        program, real, d = self.program, self.real, self.n_features
        row_step, column_step = (stride // X.itemsize for stride in X.strides)
        run = 0 if row_step == 1 else 4 if d >= 4 else 2 if d >= 2 else 1
        load = tiles.load_rows(real, run, X.dtype)
        program.replace(
            self._load_rows, load, PerRow(0), row_step, column_step, d, self.x, self.pitch, COUNT
        )
        source, step = (_ONE, 0) if weights is None else (PerRow(1), 1)
        program.replace(self._load_weights, tiles.load_weights(real), source, step, self.w, COUNT)
        arrays = [X, X if weights is None else weights]
        if out is not None and self._store is not None:
            handle, values, count = self._store
            steps = out.strides[0] // out.itemsize, out.strides[-1] // out.itemsize
            store = tiles.store_rows(real, out.dtype)
            program.replace(handle, store, values, self.pitch, count, PerRow(2), *steps, COUNT)
            arrays.append(out)
        program.run(arrays, n_threads)
