"""Training data, without PyTorch.

Modules in pipeline order: `labelled_scene`, `scene_preprocessing`, `validation_split`,
`window_sampler`, `colour_augmentation`, `building_sampler` and `building_augmentation`.
"""
