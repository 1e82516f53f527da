"""Scoring on a Ray cluster: one actor for each GPU, each around the executor of its own machine."""
