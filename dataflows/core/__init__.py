"""Holds what all other packages share: errors, events, batches, features and expressions."""
