"""The failure that ends a worker."""


class WorkerBroken(Exception):
    """Our fault. The worker ends, and its caller starts another."""
