"""LAS and LAZ point clouds as rasters of height above ground and intensity.

- `las_reader`: headers, CRS and chunks of points.
- `point_source`: selection of the output grid, and the resulting `Source`.
- `point_grid`: out-of-core gridding.
- `ground_filter`: ground classification and interpolation.
"""
