"""Area estimation from a stratified random sample, after Olofsson et al. (2014).

parameters : the options of `draw_samples` and `estimate_areas`
class_map : the class raster and imagery of an earlier result
strata : stratification by mapped class, with a buffer around rare classes
sampling : allocation and selection of sample pixels
sample_file : writing and reading of the sample points
review_page : the page on which points are labelled
estimator : areas, confidence intervals and accuracies
outputs : summary values and typed results
report : the report pages
pipeline : the two jobs and their public functions
"""
