"""Raster, vector and point cloud input and output.

- `input_types`: the accepted input types.
- `discovery`: listing and pairing of input files.
- `reader`: `open_source`, which dispatches to the next two lines and applies `nodata` rules.
- `stac`, `products`: catalogues, and the conventions of satellite products.
- `formats`, `containers`, `gdal`: readers of single files and in-memory objects.
- `source`, `backend`, `metadata`, `bands`: the lazy `Source` and its components.
- `resampling`, `resampling_kernels`: reading a source onto any grid.
- `area_of_interest`, `elevation`, `labels`, `lidar`, `vector`: specialised inputs.
- `inspection`: descriptions and fingerprints of inputs.
- `cog_writer`, `json_encoder`: output.
- `cog`: the tile encoder and TIFF header of `cog_writer`.
"""
