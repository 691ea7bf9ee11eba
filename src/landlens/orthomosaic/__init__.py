"""Orthomosaics from drone photos or video.

Modules, in pipeline order:

- `parameters`: the parameters of `make_mosaic`.
- `pipeline`: `make_mosaic`, and the mosaic as a stage of other jobs.
- `inputs`: photos, videos, tags and ground control.
- `matching`: SIFT features and matched pairs.
- `reconstruction`: camera poses, terrain and georeferencing.
- `surface`: the dense surface model, and the terrain below it.
- `compositing`: exposure compensation, seamlines and rendering.
- `rectification`: the alternative job for a single image with ground control.
- `reprojection`: the output grid in another CRS.
- `summary`: coverage, residuals and calibration.
- `outputs`: the file names and the result class.
- `report`, `control_report`, `surface_report`: the report page, and its parts on ground control
  and on the surface model.
"""
