"""The structure that all jobs share.

In pipeline order:

- `job`: the steps that a job implements.
- `job_runner`: `run_job`, which executes them.
- `batch_runner`, `batch_summary`: a job over directories of scenes, and its combined tables.
- `job_context`: the block engine bound to an output directory.
- `output_directory`: locking, staging and committing files.
- `zonal_statistics`, `zonal_means`: statistics per zone, of polygons and of pixels.
- `ground_truth`: the `truth` argument.
- `polygons`: corrected outlines, polygon files and parcel reports.
- `job_result`: the summary file and the returned `Result`.
"""
