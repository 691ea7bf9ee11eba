"""Change detection networks.

`base` and `layers` are shared. `symmetric_siamese` is the default, and `pyramid_siamese` the
bundled one; `unet_diff`,
`fully_convolutional`, `stanet` and `dasnet` implement published architectures.
"""
