"""Benchmark suites of the orthomosaic package."""
