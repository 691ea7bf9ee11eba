"""STAC items, catalogues and APIs as inputs. Reading them requires the `[stac]` extra.

- `detection`: whether an input is STAC.
- `search`: loading the items of an input, and selecting them by area, date and cloud cover.
- `assets`: the band and mask metadata of an item's assets.
- `reader`: opening the selected items as sources.
"""
