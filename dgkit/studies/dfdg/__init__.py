"""DFDG's tasks, hyperparameter grids and published results."""
