"""Save a baseline of the pytest-benchmark suite, or fail if the code has become slower than it."""

import argparse
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parent
# The best time is the one that a noisy machine disturbs least.
SLOWER = "min:25%"


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("action", choices=["save", "check"])
    parser.add_argument("--baseline", type=Path, default=BENCH.parent / ".benchmarks/baseline.json")
    options, rest = parser.parse_known_args()
    command = [str(BENCH), "-q", "--benchmark-warmup=on", "--benchmark-warmup-iterations=2"]
    command += ["--benchmark-columns=min,median,rounds", "--benchmark-sort=name", *rest]
    if options.action == "save":
        options.baseline.parent.mkdir(parents=True, exist_ok=True)
        return pytest.main([*command, f"--benchmark-json={options.baseline}"])
    if not options.baseline.is_file():
        parser.error(f"there is no baseline at {options.baseline}; save one first")
    compare = f"--benchmark-compare={options.baseline.resolve()}"
    return pytest.main([*command, compare, f"--benchmark-compare-fail={SLOWER}"])


if __name__ == "__main__":
    sys.exit(main())
