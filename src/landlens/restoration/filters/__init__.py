"""Restoration algorithms, in the order applied: `deblur`, `dehaze` and `colour_equalisation`."""
