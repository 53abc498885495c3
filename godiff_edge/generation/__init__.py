"""Making pseudo-target data from source data."""
