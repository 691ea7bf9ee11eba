"""Demonstrations of the jobs on simulated scenes.

synthetic : scene simulation
inputs : storage of the simulated inputs
change, landcover, fusion, buildings : one demonstration per job
runner : the command that runs them all
"""
