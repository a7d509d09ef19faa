"""Classifiers of fraud: River models, their encoding, and compiled copies that score."""
