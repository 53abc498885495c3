"""The detector families: how each trains, and its fixed-shape form."""
