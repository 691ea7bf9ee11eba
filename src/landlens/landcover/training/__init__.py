"""Training a land-cover model from labels.

- `spatial_folds`: grouping of the pixels into regions and buffered folds.
- `cross_validation`: accuracy on the held-out regions.
- `pipeline`: the sequence of these steps, which ends with a saved model.
"""
