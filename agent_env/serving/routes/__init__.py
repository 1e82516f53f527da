"""A module for each group of routes."""
