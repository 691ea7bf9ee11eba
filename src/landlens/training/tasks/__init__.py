"""The `TrainingTask` of each job: `change`, `buildings`, `fusion` and `landcover`."""
