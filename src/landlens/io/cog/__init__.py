"""The parts of `cog_writer`, which lets workers compress tiles while the caller only assembles.

- `tile_encoder`: compression of tiles and reduction to overviews.
- `tiff_header`: TIFF directories, in the order that a Cloud Optimized GeoTIFF requires.
"""
