"""Spreads the flow over processes and hosts."""
