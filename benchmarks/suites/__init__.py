"""One module per table, with a function `run(scratch)` that yields Tables."""
