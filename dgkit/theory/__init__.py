"""Bounds, constructions and closed forms that the chapters check, one module per topic."""
