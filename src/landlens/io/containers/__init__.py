"""Hyperspectral cubes in HDF5 and NetCDF-4 files.

- `reader`: identifies a file's layout by its content.
- `neon`, `emit`, `prisma`: one module for each layout.
- `hdf5_backend`: windowed reads of one variable.
"""
