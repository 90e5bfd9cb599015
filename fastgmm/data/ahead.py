"""Reading the next block while this one is computed."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each produced on another thread as soon as the one before is taken."""
    with ThreadPoolExecutor(1, thread_name_prefix="fastgmm-reader") as reader:
        item = next(items, None)
        while item is not None:
            coming = reader.submit(next, items, None)
            yield item
            item = coming.result()
