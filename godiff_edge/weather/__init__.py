"""Physically rendered weather and the 15 common corruptions."""
