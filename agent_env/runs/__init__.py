"""The run folder: what rollouts and rescoring write, and what reports and exports read."""
