"""Training a detector on source and pseudo-target data."""
