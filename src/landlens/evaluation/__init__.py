"""Accuracy of maps, images and polygons against reference data.

- `confusion_matrix`: counting pairs of class codes, and matching two sets of classes.
- `classification_metrics`: precision, recall, F1, IoU, accuracy and kappa.
- `image_metrics`: MAE, RMSE, spectral angle and SSIM.
- `pipeline`: `evaluate`, and the scoring of a job's class map.
- `polygon_matching`: overlap areas and one-to-one matching of polygons.
- `object_metrics`: accuracy of building polygons and their areas.
- `threshold_sweep`: binary metrics as a function of the decision threshold.
"""
