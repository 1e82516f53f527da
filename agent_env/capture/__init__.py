"""Makes a task from a model in the caller's process. Torch is imported only when this is used."""
