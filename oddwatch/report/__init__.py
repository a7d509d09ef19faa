"""Renders the HTML reports, and manages the folder of results."""
