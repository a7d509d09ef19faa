"""Detects patterns across many events, in tables and streams: digits, totals, seasons and links."""
