"""Finds the task that a transcript was written for."""
