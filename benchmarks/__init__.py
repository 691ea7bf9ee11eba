"""Accuracy, speed and peak memory beside the baselines. Run `python -m benchmarks`."""
