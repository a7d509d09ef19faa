"""Prints the commands' messages, progress and counts."""
