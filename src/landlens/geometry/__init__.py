"""Pixel grids, coordinate reference systems and vector geometry. Nothing here reads a file.

- `grid`: the `Grid` and `Window` value types.
- `crs`: CRS parsing and point transformation.
- `geolocation`: georeferencing by ground control points or RPCs.
- `extent`: overlap between grids.
- `sampling`: systematic samples of windows.
- `antimeridian`, `polygon_overlay`: cutting, subdividing and subtracting polygons.
- `geodesy`: areas, distances and pixel sizes on the ellipsoid.
- `local_frame`: the local metric frame of a drone flight.
- `features`: geometries with attributes.
- `rasterisation`, `scanline_kernel`: conversion of geometries to pixels.
"""
