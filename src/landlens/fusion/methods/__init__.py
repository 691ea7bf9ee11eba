"""Fusion methods.

base            The method interface, and the combination of several references.
similar_pixels  Weighted means over spectrally similar pixels.
ridge           The default method, ``auto``.
starfm, estarfm, fsdaf, fitfc
                Published methods.
neural_network  Inference with a trained model.
registry        The `METHODS` table.
"""
