"""Runs the flow on a live topic."""
