"""Measurements of speed and detection. docs/benchmarks.md has the method and results."""
