"""Spatiotemporal fusion networks.

`generators` predict the fine image. `autoencoders`, `discriminators` and `ms_ssim` are used only
by the training losses.
"""
