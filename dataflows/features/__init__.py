"""Computes the configured features, and gives expressions the values of events."""
