"""Chooses how torch's allocator holds a judge's GPU memory."""

import os

import torch

LARGE_WORKSPACE_SHARE = 0.1


def prevent_fragmentation(workspace_bytes: int) -> None:
    """Torch cuts inputs from a block that the reference has freed, and the next call then needs a second such block.

    Expandable segments give back the pages around those inputs. They are slower to allocate, so only a task whose
    blocks are too large to hold several times gets them.
    """
    if workspace_bytes > LARGE_WORKSPACE_SHARE * torch.cuda.get_device_properties(0).total_memory:
        os.environ["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = "0"  # nothing of it is shared, and sharing needs NVML
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
        torch.cuda.empty_cache()
