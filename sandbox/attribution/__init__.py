"""Sorts the time of a submission's calls by whose code it was spent in. Trusted, and imports no torch."""
