"""Detection of invalid pixels that a file's nodata tag does not fully describe.

- `alpha_band`: mislabelled and unlabelled alpha bands.
- `collar`: undeclared black or white fill around a scene.
- `saturation`: valid 8-bit pixels that equal the nodata value.
- `empty_bands`: bands that contain only nodata.
- `override`: the `nodata` parameter.
- `quality_mask`: cloud masks and product quality bands.
"""
