"""Turning a run into a bundle for one target."""
