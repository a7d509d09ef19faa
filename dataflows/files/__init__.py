"""Reads files as people have them. Every command reads through `reader.py`."""
