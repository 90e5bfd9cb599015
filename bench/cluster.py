"""A Dask cluster against threads: `python -m bench.cluster [--rows N]`. It needs 6 GB of memory."""

import argparse
import sys

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

from bench.common import Case, Report, per_iteration, print_machine
from fastgmm import GaussianMixture

CASE = Case("full", 20_000_000, 16, 16)
N_CHUNKS = 20
FEW, MANY = 2, 202  # chunks of almost no rows, whose time is all overhead
ESTIMATE_ROWS, ESTIMATE_WORKERS = 10**9, 100


def chunks(n_chunks, size):
    return [dask.delayed(CASE._replace(n=size).rows)(seed=seed) for seed in range(n_chunks)]


def persisted(n_chunks, size):
    parts = [da.from_delayed(part, (size, CASE.d), float) for part in chunks(n_chunks, size)]
    X = da.concatenate(parts).persist()
    wait(X)
    return X


def fitter(X, **options):
    return lambda iterations: GaussianMixture(**CASE.from_truth(iterations), **options).fit(X)


def loopback_bytes():
    counters = psutil.net_io_counters(pernic=True)
    return sum(counter.bytes_sent for name, counter in counters.items() if name.startswith("lo"))


def traffic(X, iterations=10):
    """Mean bytes of an iteration among client, scheduler and workers, heartbeats included."""
    fit, marks = fitter(X), [loopback_bytes()]
    for n in (1, 1 + iterations):
        fit(n)
        marks.append(loopback_bytes())
    short, long = np.diff(marks)
    return (long - short) / iterations


def print_estimate(row_seconds, task_seconds, fixed_seconds):
    """The workers share the rows. All overhead is charged to the one scheduler, to be safe."""
    print(f"\nESTIMATE for {ESTIMATE_ROWS:,} rows on {ESTIMATE_WORKERS} one-thread workers:\n")
    Report.line("rows in a chunk", "chunks", "arithmetic", "overhead", "iteration")
    Report.line(*["---"] * 5)
    arithmetic = ESTIMATE_ROWS * row_seconds / ESTIMATE_WORKERS
    for size in (100_000, 1_000_000, 5_000_000):
        overhead = fixed_seconds + ESTIMATE_ROWS // size * task_seconds
        times = (f"{time:.1f} s" for time in (arithmetic, overhead, arithmetic + overhead))
        Report.line(f"{size:,}", f"{ESTIMATE_ROWS // size:,}", *times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=CASE.n)
    size = parser.parse_args().rows // N_CHUNKS
    case = CASE._replace(n=size * N_CHUNKS)
    print_machine("dask", "distributed")

    X = np.concatenate(dask.compute(*chunks(N_CHUNKS, size)))
    local = per_iteration(fitter(X, n_threads=2), 5)
    row_seconds = per_iteration(fitter(X[:size], n_threads=1), 5) / size
    del X

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its status pages
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        few, many = (per_iteration(fitter(persisted(n, 64)), 5) for n in (FEW, MANY))
        light = traffic(persisted(N_CHUNKS, size // 10))
        X = persisted(N_CHUNKS, size)
        remote, heavy = per_iteration(fitter(X), 5), traffic(X)

    report = Report(f"{case}, in {N_CHUNKS} chunks", "figures")
    report.add(
        "speed of two workers over that of two threads",
        f"{remote:.3f} s and {local:.3f} s an iteration",
        value=local / remote,
        least=0.8,
    )
    report.add(
        "traffic over that with a tenth of the rows",
        f"{heavy / 1e3:,.0f} kB and {light / 1e3:,.0f} kB an iteration",
        value=heavy / light,
        most=1.25,  # heartbeats go by time, not by rows
    )
    task_seconds = (many - few) / (MANY - FEW)
    fixed_seconds = few - FEW * task_seconds
    print(f"\nOverhead: {fixed_seconds * 1e3:.0f} ms an iteration, ", end="")
    print(f"{task_seconds * 1e3:.1f} ms a chunk. Arithmetic: {row_seconds * 1e9:.0f} ns a row.")
    print_estimate(row_seconds, task_seconds, fixed_seconds)
    return report.missed


if __name__ == "__main__":
    sys.exit(main())
