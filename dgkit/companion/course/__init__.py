"""Exporting notebooks and data for a course."""
