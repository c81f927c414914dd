"""Running a graph on a caller's data: checks, kernels, batches and streams."""
