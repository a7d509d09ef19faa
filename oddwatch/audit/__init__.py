"""Examines a whole table at once, rather than as a stream."""
