"""Training building models.

Modules in pipeline order: `parameters`, `dataset`, `partial_labels`, `pipeline`, `model_card` and
`calibration`.
"""
