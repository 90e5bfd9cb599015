"""Runs a program of kernels over rows, a tile at a time, on any number of threads.

Rows are cut into spans, and each span adds into a slot of totals. Both depend on the shape of the
work alone, and the slots are summed in order, so the thread count never changes a bit.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastgmm.kernels import threads
from fastgmm.kernels.compilation import Integers, kernel
from fastgmm.kernels.cpu import round_up

_MAX_ARGUMENTS = 12
_MAX_SLOTS = 64
_SLOT_BYTES = 128 << 20  # for all slots together, unless two need more
# Work is counted in multiply-adds.
_LEAST_SPAN_WORK = 400_000  # below this, waking a thread costs more than it saves
_MOST_SPAN_WORK = 1_000_000_000  # per thread between two chances for Python to see Ctrl-C
_WORK_PER_TOTAL = 2_000  # a span must do this much for each number that its slot adds to the sum

# An argument is value + base, and these are the bases.
_ZERO, _SCRATCH, _TOTALS, _COUNT, _FIRST_ARRAY = range(5)
_MAX_ARRAYS = 3
_STEP = 1 + 2 * _MAX_ARGUMENTS  # a step's words: the kernel, then (value, base) for each argument


class Relative(NamedTuple):
    """An argument that is known only when a thread reaches a tile."""

    value: int
    base: int


COUNT = Relative(0, _COUNT)  # the rows in the tile


# The address of the tile's first row in each of the arrays given to `Program.run`.
ROW_IN = tuple(Relative(0, _FIRST_ARRAY + array) for array in range(_MAX_ARRAYS))
Argument = int | Relative | np.ndarray


class Program:
    """Kernel calls to make for each `tile` rows, at a cost of about `work` multiply-adds a row."""

    def __init__(self, tile: int, work: int = 0, initial: float = 0.0) -> None:
        self.tile, self.work = tile, work
        self.slots, self.n_bytes = np.empty((0, 0)), 0
        self._initial = initial
        self._words = [0] * _CODE
        self._operands: list[np.ndarray] = []
        self._scratch_bytes = self._n_totals = 0
        self._scratch = np.empty((0, 0), np.uint8)
        self._job: np.ndarray | None = None

    def scratch(self, n_bytes: int) -> Relative:
        """Reserve memory that is private to a thread, aligned, and zero at first."""
        start = self._scratch_bytes
        self._scratch_bytes += round_up(n_bytes, 64)
        return Relative(start, _SCRATCH)

    def totals(self, count: int) -> tuple[Relative, slice]:
        """Reserve float64 totals: the argument for kernels, and their place in a slot."""
        start = self._n_totals
        self._n_totals += round_up(count, 8)
        return Relative(8 * start, _TOTALS), slice(start, start + count)

    def add(self, address: int = 0, *arguments: Argument) -> int:
        """Append a call, and return a handle for `replace`."""
        handle = len(self._words)
        self._words += [0] * _STEP
        self.replace(handle, address, *arguments)
        return handle

    def replace(self, handle: int, address: int, *arguments: Argument) -> None:
        words = [address]
        for argument in arguments:
            if type(argument) is Relative:
                words += argument
            elif isinstance(argument, np.ndarray):
                self._operands.append(argument)
                words += argument.ctypes.data, _ZERO
            else:
                words += int(argument), _ZERO  # type: ignore[arg-type]
        self._words[handle : handle + len(words)] = words
        self._job = None

    def run(self, arrays: Sequence[np.ndarray], n_threads: int) -> None:
        """Visit all rows of `arrays`, which are equally long. Totals add up across runs."""
        n_rows = len(arrays[0])
        span, n_slots = _divide(n_rows, self.tile, self.work, self._n_totals)
        n_spans, n_threads = -(-n_rows // span), min(n_threads, n_slots)
        job = self._prepare(n_slots, n_threads)
        words = [span, n_rows, n_slots]
        for array in arrays:
            words += array.ctypes.data, array.strides[0]
        job[_SPAN : _SPAN + len(words)] = words
        per_call = min(n_slots, n_threads * max(1, _MOST_SPAN_WORK // (span * self.work)))
        for first in range(0, n_spans, per_call):
            job[_NEXT], job[_STOP] = first, min(first + per_call, n_spans)
            threads.run(_work(_WORD), job, n_threads)

    def sum(self) -> np.ndarray:
        """The totals of all rows so far."""
        return self.slots.sum(axis=0)

    def reset(self) -> None:
        self.slots.fill(self._initial)

    def _prepare(self, n_slots: int, n_threads: int) -> np.ndarray:
        if len(self.slots) < n_slots:
            slots = np.full((n_slots, self._n_totals), self._initial)
            if len(self.slots):
                slots[: len(self.slots)] = self.slots
            self.slots, self._job = slots, None
        if len(self._scratch) < n_threads:
            self._scratch = np.zeros((n_threads, self._scratch_bytes + 128), np.uint8)
            self._job = None
        if self._job is None:
            self._words[_TILE:_SPAN] = (
                self.tile,
                len(self._words),
                round_up(self._scratch.ctypes.data, 64),
                self._scratch.shape[1],
                self.slots.ctypes.data,
                8 * self._n_totals,
            )
            self._job = np.array(self._words, _WORD)
            held: list[np.ndarray] = [self.slots, self._scratch, *self._operands]
            self.n_bytes = sum(array.nbytes for array in held)
        return self._job


@functools.lru_cache(maxsize=64)
def _divide(n_rows: int, tile: int, work: int, n_totals: int) -> tuple[int, int]:
    """The rows in a span, and the slots: a power of two, to divide well among threads."""
    worth = n_rows * work // max(_LEAST_SPAN_WORK, _WORK_PER_TOTAL * n_totals)
    room = max(2, _SLOT_BYTES // (8 * n_totals + 1))
    n_slots = 1 << max(1, min(worth, room, _MAX_SLOTS, -(-n_rows // tile))).bit_length() - 1
    rounds = -(-n_rows * work // (n_slots * _MOST_SPAN_WORK))
    return round_up(-(-n_rows // (n_slots * rounds)), min(tile, 64)), n_slots


# The words of a job: a header, (address, stride) for each array, and the steps.
(
    _NEXT, _STOP, _TILE, _END, _SCRATCH_AT, _SCRATCH_STRIDE, _SLOTS_AT, _SLOT_STRIDE,
    _SPAN, _ROWS, _N_SLOTS, _ARRAYS,
) = range(12)  # fmt: skip
_CODE = _ARRAYS + 2 * _MAX_ARRAYS
_WORD = np.dtype(np.int64)


@kernel
def _work(word: np.dtype) -> Any:
    """Claim spans until none is left, and run every step on each of their tiles."""

    def body(job: Integers, worker: int) -> None:
        scratch = job[_SCRATCH_AT] + worker * job[_SCRATCH_STRIDE]
        while True:
            span = _claim(job)
            if span >= job[_STOP]:
                return
            totals = job[_SLOTS_AT] + span % job[_N_SLOTS] * job[_SLOT_STRIDE]
            stop = min((span + 1) * job[_SPAN], job[_ROWS])
            for first in range(span * job[_SPAN], stop, job[_TILE]):
                count = min(job[_TILE], stop - first)
                for step in range(_CODE, job[_END], _STEP):
                    _call(job + step, job + _ARRAYS, first, (0, scratch, totals, count))

    return body


@intrinsic
def _claim(context: Any, job: Any) -> Any:
    """Atomically return job[_NEXT] and increase it."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", args[0], ir.IntType(64)(1), "monotonic")

    return types.int64(job), lower


@intrinsic
def _call(context: Any, step: Any, arrays: Any, first: Any, bases: Any) -> Any:
    """Call a step's kernel. C calling conventions let it ignore the arguments that it lacks."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        step, arrays, first, known = args
        word = first.type

        def at(pointer: Any, index: int) -> Any:
            return builder.load(builder.gep(pointer, [word(index)]))

        bases = cgutils.unpack_tuple(builder, known) + [
            builder.add(at(arrays, 2 * i), builder.mul(first, at(arrays, 2 * i + 1)))
            for i in range(_MAX_ARRAYS)
        ]
        table = cgutils.alloca_once(builder, word, len(bases))
        for index, base in enumerate(bases):
            builder.store(base, builder.gep(table, [word(index)]))
        values = [
            builder.add(at(step, i), builder.load(builder.gep(table, [at(step, i + 1)])))
            for i in range(1, _STEP, 2)
        ]
        function = ir.FunctionType(ir.VoidType(), [word] * _MAX_ARGUMENTS)
        builder.call(builder.inttoptr(at(step, 0), function.as_pointer()), values)
        return context.get_dummy_value()

    return types.none(step, arrays, first, bases), lower
