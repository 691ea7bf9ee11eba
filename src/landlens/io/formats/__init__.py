"""Readers for inputs that need more than one call to `rasterio.open`.

- `arrays`, `xarray_objects`, `rasterio_datasets`: in-memory inputs.
- `envi`, `matlab`, `modis`: file formats.
- `dispatch`: selection of the reader for one file.
- `streams`, `variables`: remote files and named variables, for the readers other than GDAL.
- `tile_index`: directories of georeferenced tiles.
- `palette`: indexed colour.
"""
