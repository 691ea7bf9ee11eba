"""What withholding each fine date in turn measures: weights, expected errors and accuracy.

registration         The sub-pixel offset of each fine image from the images around it.
interpolation_terms  The interpolation of the fine series, and the coarse departure from it.
blending             The weights of the coarse information against that interpolation.
error_model          The expected error of each pixel.
holdouts             Predicting each withheld date, and fitting the weights and the errors.
self_check           The accuracy of the method and of baselines on the withheld dates.
"""
