"""Compositing of the orthorectified photos into one raster.

Modules, in pipeline order:

- `exposure_compensation`: per-photo gains and per-lens vignetting.
- `seamlines`: the source photo of each cell, by graph cuts.
- `view_selection`: another photo where the surface model occludes that one.
- `warp_geometry`: the image coordinates and blending weights of each photo.
- `motion_blur`: the blur that speed and exposure time predict, verified in the image.
- `renderer`: warping and blending at full resolution.
"""
