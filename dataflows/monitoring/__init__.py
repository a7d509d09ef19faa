"""Prometheus metrics and health. No label ever holds a value from an event."""
