"""Spatiotemporal fusion of a sparse fine series with a dense coarse series.

parameters           The parameters of `fuse`.
pipeline             `fuse` and its job.
coarse_grid          Filters, and conversions between fine pixels and coarse cells.
temporal_interpolation
                     Linear interpolation between the nearest valid observations.
inputs               Opening, aligning and pairing the two series.
screening            Detection of unmarked cloud and shadow.
reference_selection  The references from which each date is predicted.
methods              The fusion methods.
calibration          Weights, expected errors and the self-check, from withheld fine dates.
quality              The final values of a date, and the quality of each pixel.
prediction           Predicting and checkpointing one date at a time.
output_encoding      The data type, scale and nodata value of the outputs.
zonal_series         Band means, spectral indices and their errors for each zone.
outputs              The result class, the raster metadata and the summary.
previews             Preview images of each date.
report               The HTML report.
training             `train_fusion`.
"""
