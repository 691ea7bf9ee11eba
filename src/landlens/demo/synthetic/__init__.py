"""Simulated scenes with known ground truth, for demos, tests and benchmarks.

village : colour imagery of houses, roads and fields
farmland : multispectral time series of crops
haze : atmospheric haze
extruded_scene : aerial photos of buildings with height
flight : geotagged photos and video along a flight plan
"""
