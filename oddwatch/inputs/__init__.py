"""Finds the source that a command names, and the fields to read from it."""
