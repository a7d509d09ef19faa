"""Robust statistics of one sample: scale, location, scatter, distance and cutoff."""
