"""Classifiers that learn from late labels: River learns, and compiled copies score."""
