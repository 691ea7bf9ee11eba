"""Vector input and output.

- `reader`: features from files or in-memory objects.
- `point_table`: points from a CSV file.
- `conversion`: GeoPandas and Shapely objects as `Features`.
- `rasterised_source`: features as a lazy raster.
- `feature_store`: batches of features cached on disk.
- `columns`: attribute columns with null values.
- `output_crs`: the CRS of an output file.
- `writer`, `csv_writer`: vector files and tables.
- `dxf`, `qgis_style`: CAD drawings, and the styles of a GeoPackage.
"""
