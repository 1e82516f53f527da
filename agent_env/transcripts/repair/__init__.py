"""Restores indentation that was stripped, or squeezed to one space."""
