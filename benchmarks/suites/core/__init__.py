"""Benchmark suites of start-up, storage formats and clusters."""
