"""Numerical routines that are independent of any job.

integers : integer division, rounded up
jit : Numba compilation
histogram : score histograms, quantiles and automatic thresholds
kmeans : deterministic k-means clustering
lattice : smooth fields stored on a coarse lattice
matrix_product : a matrix product that is independent of the block size
reweighted_least_squares : iteratively reweighted least squares
robust_regression : linear regression with outlier rejection
"""
