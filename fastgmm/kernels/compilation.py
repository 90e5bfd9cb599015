"""Lazy compilation through a disk cache that may be missing, read-only, stale or damaged."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from fastgmm.kernels.cpu import TARGET
from fastgmm.kernels.vector import Pointer

# A kernel's annotations are its signature. All of these are pointers.
Reals: TypeAlias = Any  # to the type of the vector lanes
Foreign: TypeAlias = Any  # to the type of the caller's array
Doubles: TypeAlias = Any
Integers: TypeAlias = Any

# For helpers of kernels. They leave no function of their own to compile.
inlined: Callable[[Callable[..., Any]], Any] = numba.njit(inline="always")

_compiled: list[Any] = []  # machine code lives as long as its Python object


def kernel(factory: Callable[..., Callable[..., None]]) -> Callable[..., int]:
    """Turn `factory(real, *constants) -> body` into a memoised `(real, *constants) -> address`.

    The address is that of a C function whose arguments are all 64 bits wide. Passes call kernels
    by address, so each is compiled once, however many passes use it.
    """

    @functools.cache
    def address(*variant: Any) -> int:
        body = factory(*variant)
        dtypes = [numba.from_dtype(part) for part in variant if isinstance(part, np.dtype)]
        known = {
            "Reals": Pointer(dtypes[0]),
            "Foreign": Pointer(dtypes[-1]),
            "Doubles": Pointer(types.float64),
            "Integers": Pointer(types.int64),
            "int": types.int64,
        }
        names = [name for key, name in body.__annotations__.items() if key != "return"]
        signature = types.void(*(known[name] for name in names))
        label = "_".join(map(str, (factory.__name__, *variant)))
        return int(compile_cached(numba.cfunc, body, signature, label).address)

    return functools.wraps(factory)(address)


def compile_cached(
    decorator: Any, function: Any, signature: Any, label: str, **options: Any
) -> Any:
    """Compile `function` under a name that is unique to this variant, CPU and source code.

    Numba's cache misses edits to other files, and processes that save different variants under
    one name can mix them up.
    """
    function.__qualname__ = name = re.sub(r"\W", "_", f"{label}_{_build_id()}")

    def build(cache: bool) -> Any:
        _compiled.append(
            decorator(signature, cache=cache, error_model="numpy", **options)(function)
        )
        return _compiled[-1]

    with global_compiler_lock:
        try:
            folder = Path(numba.njit(cache=True)(function).stats.cache_path)
            seal = folder / f"{name}.sha256"
            # Damaged machine code would crash the process, so it is checked before it is loaded.
            intact = seal.is_file() and seal.read_bytes() == _digest(_entries(folder, name))
            if not intact:
                for entry in _entries(folder, name):
                    entry.unlink(missing_ok=True)
            compiled = build(cache=True)
        except Exception:  # a fault that is not the cache's is raised again here
            return build(cache=False)
        if not intact:
            with contextlib.suppress(OSError):
                seal.write_bytes(_digest(_entries(folder, name)))
        return compiled


def _entries(folder: Path, name: str) -> list[Path]:
    return sorted(folder.glob(f"*.{name}-*.nb[ic]"))


def _digest(paths: list[Path]) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


@functools.cache
def _build_id() -> str:
    sources = _digest(sorted(Path(__file__).parent.glob("*.py")))
    build = (sources, TARGET, numba.__version__, sys.version)
    return hashlib.sha256(repr(build).encode()).hexdigest()[:16]
