"""What happened in a run: as figures, in the terminal, and as a page."""
