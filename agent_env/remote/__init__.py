"""Scoring on a server: the client, and the records that both sides share."""
