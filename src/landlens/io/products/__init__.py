"""Satellite products as they are delivered: their file names, bands, scaling and quality rules.

- `table`: one entry for each product.
- `files`: the files of a directory, an archive or a URL.
- `file_names`: the scene and the layer that a name denotes.
- `deliveries`: directories, archives and metadata files as inputs.
- `scenes`: opening the files of one scene as one source.
- `calibration`: band names, scale, offset and fill value.
- `sentinel2`, `enmap`: calibration from the metadata of these products.
- `quality_bands`: quality bands in a stack or in separate files.
"""
