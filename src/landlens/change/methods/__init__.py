"""Methods that compute a change score.

- `base`: the method interface and the `METHODS` table.
- `unsupervised`: the stages shared by `auto`, `cva` and `irmad`, which use:

  - `cluster_mahalanobis`, `mahalanobis_kernels`: the spectral score of `auto`.
  - `cva_irmad`: the `cva` and `irmad` scores.
  - `spectral_indices`: absolute evidence, and the type of a change.

- `auto`: the default method. `high_resolution` adds its evidence on colour imagery of 1 m or finer.
- `neural_network`: a trained change model.
- `post_classification`: buildings only. It shares `building_comparison` with `auto`.
"""
