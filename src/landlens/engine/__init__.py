"""Block-wise processing of rasters that do not fit in memory.

blocks : the unit of work, its result, block shapes and thumbnails
executors : thread and Dask executors
progress : the progress bar
atomic_files : atomic writes of cached arrays
block_store : a stage's raster, stored as one file per block
block_engine : the loop over blocks
padding : mirror padding of a block store
tiled_inference : overlapping tiles for neural networks
components : connected components across block boundaries
"""
