"""Passes that are not in use. Building one costs as much as running it on thousands of rows.

A pass belongs to whoever took it, until they give it back, so threads never share one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Built = TypeVar("Built")

_MOST_BYTES = 48 << 20
_idle: dict[Hashable, Any] = {}  # the oldest first; each operation on it is atomic
_grown = 0  # bytes since they were last counted


def take(build: Callable[..., Built], *arguments: Hashable) -> Built:
    """What `build(*arguments)` gives, which must have `n_bytes()`."""
    built: Any = _idle.pop(key := (build, arguments), None)
    if built is None:
        built = build(*arguments)
        built.pool_key, built.pool_bytes = key, 0
    return built


def give(built: Any) -> None:
    global _grown
    size = built.n_bytes()
    _grown, built.pool_bytes = _grown + size - built.pool_bytes, size
    _idle[built.pool_key] = built
    if _grown > _MOST_BYTES // 4:
        _grown, room = 0, _MOST_BYTES * 3 // 4
        for key, idle in reversed(_idle.copy().items()):
            if idle.pool_bytes > room:
                _idle.pop(key, None)
            else:
                room -= idle.pool_bytes
