"""Benchmark suites of the restoration package."""
