"""Land-cover classification methods.

- `base`: the interfaces of a method and of the classifier that it fits.
- `registry`: the `METHODS` table, and loading the classifier of a saved model.
- `model_arrays`: storing fitted arrays in a model card.
- `height_features`: texture features of a height raster.
- `pixel_features`: the spectra and height features of the training pixels.
- `component_projection`: principal components and heights, for context and applicability.
- `context_features`: multi-scale local means and standard deviations.
- `ensemble_estimator`: fitting the default method's discriminants and trees.
- `ensemble_export`: conversion of a fitted ensemble to ONNX.
- `bilateral_filter`: edge-preserving smoothing of class probabilities.
- `ensemble_classifier`: applying an exported ensemble.
- `ensemble_method`: the default method, `auto`, and the selection of its scales.
- `a3clnn`: the A3CLNN method.
"""
