"""Runs in the caller's process: starts workers, talks to them and restarts them. Never imports torch."""
