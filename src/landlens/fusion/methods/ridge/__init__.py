"""The default fusion method, ``auto``.

sensor_model  The point spread, misregistration and gain of the coarse sensor.
features      Regression features of a fine reference.
regression    The scene-wide ridge regression of the coarse change on those features.
predictor     The prediction of fine pixels, with regional and local corrections.
"""
