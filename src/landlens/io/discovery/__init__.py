"""Discovery of input files.

file_listing     The table of file suffixes, and directory listings.
scene_pairs      Scenes of a batch, and files that are paired by name.
dataset_layouts  Directory layouts of training datasets.
dates            Dates in file names and in parameters.
time_series      The inputs of a time series, by date.
quality_files    Cloud masks of a series, and the images that they apply to.
dated_images     Opening the inputs of each date as one image.
"""
