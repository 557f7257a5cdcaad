"""Makes a new dataset from a workflow."""
