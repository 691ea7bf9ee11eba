"""Feature matching between overlapping photos.

Modules, in pipeline order:

- `sift_features`: SIFT keypoints and previews, cached per photo.
- `feature_matcher`: descriptor matching and geometric verification of one pair.
- `view_graph`: connected components and the relative 2D layout of matched photos.
- `pair_selection`: the pairs to match, from GPS, capture order and the view graph.
"""
