"""Threads that take turns at Python, and overlap only in long compiled loops.

NumPy lets go of the GIL for each operation on a few thousand numbers. Two threads of such work hand
it back and forth so often that they are slower than one.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")
_own = threading.local()


def in_turn(turn: threading.Lock, work: Callable[..., Result], *arguments: Any) -> Result:
    with turn:
        _own.turn = turn
        try:
            return work(*arguments)
        finally:
            _own.turn = None


def aside(wait: Callable[..., Any], *arguments: Any) -> None:
    """Let another thread have the turn during this call. Any wait for such a thread must."""
    if (turn := getattr(_own, "turn", None)) is not None:
        turn.release()
    try:
        wait(*arguments)
    finally:
        if turn is not None:
            turn.acquire()
