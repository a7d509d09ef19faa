"""Builds alerts, and decides which are sent, muted, folded or withheld."""
