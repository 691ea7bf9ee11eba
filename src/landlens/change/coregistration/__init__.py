"""Geometric co-registration of `after` to `before`.

- `registration`: `coregister_pair`, and the description of its result.
- `tile_matching`: the offsets of sampled tiles, by phase correlation.
- `offset_models`: translation, affine and local models of those offsets.
- `warping`: a source that is resampled through an offset field.
"""
