"""Seeded card traffic with labelled fraud."""
