"""Keeps a robust model current on a stream, and judges events and windows by it."""
