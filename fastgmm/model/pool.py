"""Passes that are not in use. Building one costs as much as running it on thousands of rows.

A pass belongs to whoever took it, until they give it back, so threads never share one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Built = TypeVar("Built")

_MOST_BYTES = 48 << 20
_idle: dict[Hashable, tuple[Any, int]] = {}  # the oldest first; each operation on it is atomic
_held = 0  # bytes, at most; it is counted afresh whenever it passes the limit


def take(build: Callable[..., Built], *arguments: Hashable) -> Built:
    """What `build(*arguments)` gives, which must have `n_bytes()`."""
    key = build, arguments
    if (entry := _idle.pop(key, None)) is not None:
        return entry[0]
    built: Any = build(*arguments)
    built.pool_key = key
    return built


def give(built: Any) -> None:
    global _held
    size = built.n_bytes()
    _idle[built.pool_key] = built, size
    _held += size
    if _held > _MOST_BYTES:
        _held = 0
        for key, (_, size) in reversed(list(_idle.copy().items())):
            if _held + size > _MOST_BYTES * 3 // 4:
                with contextlib.suppress(KeyError):
                    del _idle[key]
            else:
                _held += size
