"""Image restoration: deblurring, dehazing and colour equalisation.

In pipeline order:

- `parameters`: the arguments of `restore`.
- `pipeline`: `restore` and its job.
- `filters`: the three algorithms.
- `outputs`: restored.tif, the summary metrics and the result class.
- `report`: the report page.
"""
