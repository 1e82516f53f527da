"""Reads old transcripts, finds their code and their task, and scores them into a run folder."""
