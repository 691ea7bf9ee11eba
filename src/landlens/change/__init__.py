"""Change detection between images, class maps, or a register and an image.

Modules, in pipeline order:

- `parameters`: the job's parameters.
- `pipeline`: `detect_change` and its job.
- `comparisons`: the stages for each kind of input.
- `image_pair`: band matching and the comparison grid.
- `coregistration`: estimation and correction of misregistration.
- `radiometry`: the unchanged pixels, and the radiometric correction.
- `methods`: the change score.
- `building_matching`: the buildings, and parts of buildings, that one date lacks.
- `change_types`: the values of `change_type`.
- `postprocessing`: thresholding, removal of small components, and the type of each.
- `polygons`: conversions between the change map and its polygons.
- `outputs`: rasters, summary and result type.
- `report`: the HTML report.
- `training`: `train_change`.
"""
