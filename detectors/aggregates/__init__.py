"""Aggregates over the earlier events of a key: sliding windows, last values and first sightings."""
