"""The one parallel region, and the cases in which it must not be entered.

GNU OpenMP kills or hangs a child that was forked after it started, and Numba's `workqueue` layer
aborts when two Python threads enter it. In both cases the calling thread does all the work itself.
"""

from __future__ import annotations

import functools
import multiprocessing
import os
import threading
from pathlib import Path
from typing import Any

import joblib
import numba
import numpy as np
from numba import types

from fastgmm.kernels.calls import address, function, invoke
from fastgmm.kernels.compilation import compile_cached

_region = threading.Lock()
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC


def _close_region() -> None:
    _region.acquire(blocking=False)


def _is_forked() -> bool:
    """Whether a fork came before this import. Linux, where it matters, has a flag for that."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_region)
if _is_forked():
    _close_region()


@functools.cache
def available() -> int:
    """The CPUs this process may use. Numba alone ignores container quotas and OMP_NUM_THREADS."""
    limits = [numba.config.NUMBA_NUM_THREADS, joblib.cpu_count()]
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(min(*limits, int(asked)) if asked.isdecimal() and int(asked) else min(limits))


def run(worker: int, job: np.ndarray, n_threads: int) -> None:
    """Call the C function `worker(job, thread)` on up to `n_threads` threads, without the GIL."""
    if n_threads == 1 or not _region.acquire(blocking=False):
        function(worker, 2, False)(address(job), 0)
        return
    try:
        fan_out, before = _fan_out(), numba.get_num_threads()
        numba.set_num_threads(min(n_threads, numba.config.NUMBA_NUM_THREADS))
        try:
            fan_out(worker, address(job), n_threads)
        finally:
            numba.set_num_threads(before)
    finally:
        _region.release()


@functools.cache
def _fan_out() -> Any:
    def fan_out(worker: int, job: int, n_threads: int) -> int:
        failures = 0  # always 0: the sum keeps Numba from removing a loop that stores nothing
        for thread in numba.prange(n_threads):
            failures += invoke(worker, (job, np.int64(thread)))
        return failures

    signature = types.int64(types.int64, types.int64, types.int64)
    start_method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()  # starts the threads, which fixes the start method
    multiprocessing.set_start_method(start_method, force=True)
    return compile_cached(numba.njit, fan_out, signature, "fan_out", parallel=True, nogil=True)
