"""LAM's experiments on paired samples."""
