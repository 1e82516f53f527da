"""Where the time of some calls goes. It is the runner's own account, so it serves as advice and nothing else."""

from collections import Counter, defaultdict
from collections.abc import Callable

from torch.autograd import DeviceType, profiler  # type: ignore[attr-defined]

from agent_env.records import MAX_KERNEL_NAME_CHARS, MAX_KERNELS, Device, KernelTime


def profile_kernels(work: Callable[[], object], calls: int, device: Device) -> tuple[KernelTime, ...]:
    """On a GPU its kernels and copies, the longest first. On the CPU, PyTorch's operators."""
    on_gpu = device == "cuda"
    with profiler.profile(use_device="cuda" if on_gpu else None, use_cpu=not on_gpu, use_kineto=True) as recording:
        work()
    launches, spent_us = Counter[str](), defaultdict[str, float](float)
    for event in recording.function_events:
        if event.device_type == DeviceType.CUDA if on_gpu else event.cpu_parent is None:
            launches[event.name] += 1
            spent_us[event.name] += event.time_range.elapsed_us()
    return tuple(
        KernelTime(name=name[:MAX_KERNEL_NAME_CHARS], launches=launches[name] / calls, call_us=spent_us[name] / calls)
        for name in sorted(spent_us, key=lambda name: -spent_us[name])[:MAX_KERNELS]
    )
