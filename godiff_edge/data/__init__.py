"""Data sets, images and boxes."""
