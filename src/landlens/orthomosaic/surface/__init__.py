"""Dense surface and terrain models from the adjusted cameras.

Modules, in pipeline order:

- `stereo_pairs`: the pairs of photos that cover the ground.
- `stereo_matching`: rectification and semi-global matching of one pair.
- `pair_layers`: the elevations of each pair, on the output grid.
- `kernels`: compiled loops for fusion, gap filling, smoothing and visibility.
- `ground_filter`: the terrain below any surface model.
- `dense_surface`: runs these steps by block.
"""
