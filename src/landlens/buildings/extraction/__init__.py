"""Extraction of building polygons from an image.

Modules, in pipeline order:

- `extractor`: `BuildingExtractor`, which runs the stages below.
- `preprocessing`: conversion to 8-bit RGB at the model's pixel size.
- `exposure`: the stretch that removes differences in exposure and bit depth.
- `segmentation`: roof and boundary probabilities.
- `area_context`: segmentation inside an area of interest.
- `polygonisation`: one polygon per building, using:

  - `instance_separation`: seeds, region growing and contours.
  - `regularisation`: straight walls and right angles.
  - `correlation_test`: the published test that rejects false detections.
"""
