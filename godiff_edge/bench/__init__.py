"""Scoring and timing detectors per weather, and the report."""
