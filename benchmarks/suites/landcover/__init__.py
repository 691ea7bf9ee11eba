"""Accuracy and speed of `classify`."""
