"""Raster access through GDAL.

- `remote`: timeouts and retries for URLs.
- `dataset_pool`: GDAL options and reusable dataset handles.
- `memory_dataset`: in-memory arrays behind rasterio's dataset interface.
- `file_reader`: interpretation of a dataset's header as a `Source`.
- `file_backend`: windowed reads with nodata masking.
- `tile_cache`: the cache of decoded tiles.
"""
