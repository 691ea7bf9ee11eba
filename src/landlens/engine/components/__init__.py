"""Connected components of a raster of class codes, merged across block boundaries.

kernels : run-length labelling and boundary tracing within one block
fragments : the parts of components in one block, and their adjacency across blocks
operations : filtering, polygonisation and areas of complete components
"""
