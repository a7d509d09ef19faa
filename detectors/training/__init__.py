"""Trains classifiers on late labels, evaluates them prequentially, and rebuilds them."""
