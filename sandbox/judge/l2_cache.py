"""Empties the GPU's L2 cache, which all processes share, so that a call finds none of its data there."""

import torch

# The cache doesn't evict strictly by age, so one pass of its own size would leave some lines in it.
BUFFER_FACTOR = 2
ROW_FLOATS = 4096


class L2Cache:
    def __init__(self) -> None:
        from cuda.bindings import driver  # comes with CUDA builds of torch only

        self._driver = driver
        rows = BUFFER_FACTOR * torch.cuda.get_device_properties(0).L2_cache_size // (ROW_FLOATS * 4)
        # A task may have changed the default dtype.
        self._buffer = torch.zeros(rows, ROW_FLOATS, dtype=torch.float32, device="cuda")
        self._sums = self._buffer.new_zeros(rows)

    def flush(self) -> None:
        """By reading. Lines that it had written would be written back to memory at the next kernel's cost."""
        torch.sum(self._buffer, 1, out=self._sums)

    def unpin(self) -> None:
        """Lines that a runner has marked as persisting would outlast a flush. A GPU that has none returns an error."""
        self._driver.cuCtxResetPersistingL2Cache()
