"""Training change models: `parameters`, `dataset` and `pipeline`."""
