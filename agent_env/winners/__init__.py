"""A run's best kernels: finding them, scoring them again, and writing one out."""
