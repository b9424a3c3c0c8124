"""Loaders of public data sets, with their downloads and checksums."""
