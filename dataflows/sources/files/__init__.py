"""Reads files of events."""
