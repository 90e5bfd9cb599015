"""Benchmarks. See docs/benchmarks.md for the commands."""
