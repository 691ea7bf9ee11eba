"""Benchmark suites of the change package."""
