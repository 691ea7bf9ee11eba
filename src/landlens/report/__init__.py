"""The self-contained HTML report.

- `formatting`: numbers and paths as text.
- `images`, `detail_crops`, `charts`: previews, crops around polygons, and line charts.
- `sections`, `metrics`, `model_card`: sections that several jobs share.
- `page`: the page model and its rendering.
"""
