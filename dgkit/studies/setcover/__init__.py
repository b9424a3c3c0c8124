"""SET-COVER's tasks, baselines and published results."""
