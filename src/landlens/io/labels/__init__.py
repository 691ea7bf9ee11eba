"""Decoding of labels: class rasters, binary masks and vector features.

- `class_names`: class names stored in raster files, and comparison of names.
- `class_table`: CSV tables of class codes and names.
- `reader`: opening labels and reading them as integer codes.
- `binary_encoding`: the meaning of 0, 1 and 255 in two-class masks.
- `class_labels`: multi-class labels, and the codes in them that mean "unlabelled".
"""
