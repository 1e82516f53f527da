"""The task library. Its files are only ever read as text here, and executed in a worker."""
