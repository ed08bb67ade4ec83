"""Benchmark protocols, and their results as JSON and as text tables."""

from shiftgraph.benchmark.formatting import format_result
from shiftgraph.benchmark.runner import run_benchmark

__all__ = ["format_result", "run_benchmark"]
