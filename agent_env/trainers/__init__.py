"""Adapters for RL trainers. The public modules are `trl`, `verl` and `slime`."""
