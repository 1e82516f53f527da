"""Scoring on a Ray cluster: one actor for each GPU, each around the scorer of its own machine."""
