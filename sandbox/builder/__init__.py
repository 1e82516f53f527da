"""Turns a load_inline call into a shared library. Runs confined, since its inputs are the submission's."""
