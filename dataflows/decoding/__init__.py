"""Turns messages and table columns into valid events and explained rejections."""
