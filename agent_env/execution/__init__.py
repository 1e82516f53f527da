"""Runs jobs on a pool of workers, with one policy for routing, retry, back-off and blame."""
