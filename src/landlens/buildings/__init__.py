"""Building polygons and areas from overhead imagery.

Modules, in pipeline order:

- `parameters`: the job's parameters and the extraction options.
- `pipeline`: `measure_buildings` and its job.
- `flight_input`: the orthomosaic of a flight, and correction of relief displacement.
- `extraction`: segmentation and polygonisation.
- `area_uncertainty`, `roof_height`, `attributes`: the fields of each polygon.
- `building_mask`: the polygons as a raster.
- `outputs`: files, summary and result type.
- `report`: the HTML report.
- `training`: `train_buildings`.
"""
