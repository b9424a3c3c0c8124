"""MESSI's experiments and published results."""
