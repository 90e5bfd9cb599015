"""Calling kernels by address: from Python, and from other kernels."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastgmm.kernels.vector import Pointer

_DATA = object.__basicsize__  # where NumPy's C API has an array's data pointer
_word_at = ctypes.c_int64.from_address


def address(array: np.ndarray) -> int:
    """`array.ctypes.data`, in a sixth of the time."""
    return _word_at(id(array) + _DATA).value


@functools.cache
def function(kernel: int, n_arguments: int, brief: bool) -> Any:
    """A `brief` one keeps the GIL: handing that to another thread would cost more than the call."""
    prototype = ctypes.PYFUNCTYPE if brief else ctypes.CFUNCTYPE
    return prototype(None, *[ctypes.c_int64] * n_arguments)(kernel)


def call(kernel: int, *arguments: int | np.ndarray, brief: bool = True) -> None:
    """Run a kernel. Arrays must be contiguous, and of the types that it names."""
    words = [address(a) if isinstance(a, np.ndarray) else a for a in arguments]
    function(kernel, len(words), brief)(*words)


def doubles(values: Any) -> np.ndarray:
    """As `call` takes them."""
    return np.ascontiguousarray(values, np.float64)


def emit_call(builder: Any, kernel: Any, arguments: list[Any]) -> None:
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(kernel, signature.as_pointer()), arguments)


@intrinsic
def invoke(context: Any, kernel: Any, arguments: Any) -> Any:
    """Call a kernel with a tuple of pointers and int64s. Gives 0."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_call(builder, args[0], cgutils.unpack_tuple(builder, args[1]))
        return context.get_constant(types.int64, 0)

    return types.int64(types.int64, arguments), lower


@intrinsic
def doubles_at(context: Any, word: Any) -> Any:
    """An address as a pointer to float64."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], ir.DoubleType().as_pointer())

    return Pointer(types.float64)(types.int64), lower
