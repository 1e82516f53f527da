"""Adapters for RL trainers. The public modules are `trl` and `verl`."""
