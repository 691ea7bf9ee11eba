"""Preparation of the fine and coarse series for fusion.

series            Opening both series on one grid, with corresponding bands.
composites        Dating of multi-day composites.
band_selection    The bands to fuse, and their coarse counterparts.
extent            The grid of the outputs and of the analysis.
resolution_ratio  The number of fine pixels across a coarse pixel.
image_cache       Decoded copies of fine images that are expensive to read.
image_pairs       Fine and coarse images on the fusion grid, and their pairs.
image_statistics  The first pass over each image.
unit_conversion   Conversion of coarse values to the fine units.
quality_control   Consistency checks between the two sensors.
coarse_series     A screened, gap-filled coarse image for any date.
reference_set     The usable reference pairs.
"""
