"""Training fusion models: `parameters`, `dataset` and `pipeline`."""
