"""Datasets from run folders."""
