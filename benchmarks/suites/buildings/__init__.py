"""Benchmark suites of the buildings package."""
