"""The polygon deliverables that `measure` and `change` share.

In pipeline order:

- `schema`: a job's description of its polygons.
- `export`: the names, format and CRS of the output files.
- `outlines`: reading the user's corrected polygons.
- `provenance`: whether a polygon is the model's, edited or drawn.
- `correction`: the corrected polygons measured against the image, with overlaps resolved.
- `zone_join`: each polygon's zone attributes, and each zone's totals.
- `layer`: writing the polygons and their tables, and their totals.
- `report`: the report sections on corrections and zones.
- `scene_merging`, `scene_fragments`, `pooled_totals`: a batch's totals, without double counting.
"""
