"""Trusted. Holds the reference, the inputs, the comparison and the clock, and never loads a submission."""
