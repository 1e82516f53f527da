"""Validates tasks in bulk."""
