"""Keeps sensitive values and card numbers out of outputs and the state."""
