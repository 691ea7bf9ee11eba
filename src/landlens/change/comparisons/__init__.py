"""The kinds of input that `detect_change` compares.

- `base`: the interface between a comparison and the job.
- `selection`: opening the inputs, and selecting the comparison by their kind.
- `two_dates`: two images.
- `time_series`: three or more images, whose labels and order come from `image_dates`.
- `register`: building footprints against an image, aligned by `register_alignment`.
- `class_maps`: two class maps, whose classes are matched by `class_matching`.
"""
