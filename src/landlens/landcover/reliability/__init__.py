"""How far a land-cover map can be trusted, for any method.

- `calibration`: confidence that equals the accuracy on held-out regions.
- `applicability`: the pixels that resemble the training data.
- `input_importance`: the bands and inputs that separate the classes.
"""
