"""Structure from motion: camera poses, terrain and georeferencing from matched photos.

Modules, in pipeline order:

- `camera_model`: the pinhole camera with radial distortion, and the coordinate conventions.
- `initial_poses`: the 2D layout of the photos, georeferenced by GPS or ground control.
- `tie_points`: feature tracks and their triangulation.
- `bundle_adjustment`: the sparse Levenberg-Marquardt solver.
- `gps_errors`: the GPS accuracy, estimated from residuals.
- `sparse_reconstruction`: the adjusted poses and points.
- `pose_estimation`: priors, outlier rejection and the sequence of adjustments.
- `terrain_model`: a smooth ground surface through the lowest tie points.
- `ground_control`: the polynomial transform onto the control points.
- `control_adjustment`: the bundle adjustment with control points.
- `consistency_checks`: validation of matches, GPS and ground control against each other.
- `georeferencing`: the final position, scale and datum, their uncertainty, and check points.
- `scene_model`: runs these steps and defines the output grid.
"""
