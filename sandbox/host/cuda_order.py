"""Prints the UUIDs of the GPUs that CUDA sees, in its order. It is a program, since asking starts CUDA for good."""

import ctypes
import sys
from uuid import UUID

NO_DEVICE = 100


def main() -> None:
    cuda, count, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    if (status := cuda.cuInit(0)) == NO_DEVICE:
        return
    if status or cuda.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit(1)
    uuid = ctypes.create_string_buffer(16)
    for ordinal in range(count.value):
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid(uuid, device):
            sys.exit(1)
        print(f"GPU-{UUID(bytes=uuid.raw)}", end=",")


if __name__ == "__main__":
    main()
