"""Benchmark suites of the fusion package."""
