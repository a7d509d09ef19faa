"""Compares models on labelled events, and chooses thresholds for them."""
