"""Land-cover classification from spectra and height.

- `parameters`: the parameters of `classify`.
- `dated_stack`: images of several dates as one source.
- `gap_filling`: reading and estimating the missing bands of a pixel.
- `band_quality`: detection of bands without data, from a sample of pixels.
- `inputs`: the spectra and the height data on one grid.
- `model_compatibility`: the input statistics in a model card, and checking inputs against them.
- `legend`: class codes, names and colours.
- `pixel_sampler`: selection of the training pixels, and reading the inputs around them.
- `methods`: the classifiers.
- `reliability`: calibration, the area of applicability and input importance.
- `training`: cross-validation and fitting.
- `prediction`: applying a classifier to the scene.
- `scoring`: accuracy against test labels.
- `outputs`: the result files and the summary.
- `report`: the HTML report.
- `pipeline`: `classify`, which runs these steps.
"""
