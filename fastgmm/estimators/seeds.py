"""Random generators for a `random_state`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

_idle: list[np.random.RandomState] = []


@contextlib.contextmanager
def borrowed(random_state: Any) -> Iterator[np.random.RandomState]:
    """`check_random_state`, but an int seeds an old generator.

    Making a new one would be a fifth of a small fit.
    """
    if type(random_state) is not int:
        yield check_random_state(random_state)
        return
    try:
        random = _idle.pop()
    except IndexError:
        random = np.random.RandomState(0)
    random.seed(random_state)
    yield random
    _idle.append(random)
