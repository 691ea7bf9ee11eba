"""The radiometric relation between two dates, estimated from unchanged ground.

- `pixel_sample`: sampled pixels of both dates.
- `band_validation`: refusal of constant and swapped bands.
- `normalisation`: a robust gain and offset per band.
- `background_sample`: the unchanged part of the sample.
- `correction`: the normalisation to apply, within physical bounds.
"""
