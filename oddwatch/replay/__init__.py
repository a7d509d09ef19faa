"""Replays a file or a range of a topic into a folder."""
