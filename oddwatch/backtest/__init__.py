"""Compares and explains models on a replayed history."""
