"""Finds the inputs that a task's `forward` writes to, from its source alone."""
