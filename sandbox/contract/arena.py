"""Memory that the judge and one runner both map: the only way that tensors pass between them."""

import fcntl
import mmap
import os
from typing import Any

import torch

from agent_env.records import Device
from agent_env.sandbox.contract.messages import TensorPlace
from agent_env.sandbox.contract.trees import is_dense, map_leaves

# What torch's CUDA allocator gives, and so what a kernel's vector loads may rely on.
ALIGNMENT = 512
# As a float this is NaN, so memory that nobody wrote never passes for a result.
POISON = 0xFF


def round_up(size: int, step: int = ALIGNMENT) -> int:
    return -(-size // step) * step


def place_at(offset: int, like: torch.Tensor) -> TensorPlace:
    shape, stride = tuple(like.shape), like.stride()
    if not is_dense(shape, stride):
        stride = torch.empty(shape, device="meta").stride()
    return TensorPlace(offset=offset, shape=shape, stride=stride, dtype=dtype_name(like.dtype))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def tensor_at(memory: torch.Tensor, place: TensorPlace, base: int = 0) -> torch.Tensor:
    """A tensor with a storage of its own size, as if it had been allocated. It keeps `memory` alive."""
    return _view_of(_storage_at(memory, place, base), place)


def tensors_at(memory: torch.Tensor, places: Any, base: int = 0) -> Any:
    """A tree with the tensor for each of its places. Those that shared a storage, or were one object, are so again."""
    storages: dict[tuple[int, int | None], torch.UntypedStorage] = {}
    tensors: dict[TensorPlace, torch.Tensor] = {}

    def view(place: TensorPlace) -> torch.Tensor:
        storage = storages.setdefault((place.offset, place.storage_bytes), _storage_at(memory, place, base))
        return tensors.setdefault(place, _view_of(storage, place))

    return map_leaves(places, TensorPlace, view)


def element_bytes(place: TensorPlace) -> int:
    """Of all its elements, without any gaps between them."""
    size: int = torch.Size(place.shape).numel() * getattr(torch, place.dtype).itemsize
    return size


def _storage_at(memory: torch.Tensor, place: TensorPlace, base: int) -> torch.UntypedStorage:
    start = memory.storage_offset() + base + place.offset
    size = element_bytes(place) if place.storage_bytes is None else place.storage_bytes
    storage: torch.UntypedStorage = memory.untyped_storage()[start : start + size]
    return storage


def _view_of(storage: torch.UntypedStorage, place: TensorPlace) -> torch.Tensor:
    tensor = torch.empty(0, dtype=getattr(torch, place.dtype), device=storage.device)
    return tensor.set_(storage, place.storage_offset, place.shape, place.stride)


def synchronize(device: Device) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


class Arena:
    """Without `fd`, makes a new arena. With it, maps the arena of another process."""

    def __init__(self, device: Device, size: int, fd: int | None = None) -> None:
        self._mapping = _CudaMapping(size, fd) if device == "cuda" else _HostMapping(size, fd)
        self.fd: int = self._mapping.fd
        self.memory: torch.Tensor = self._mapping.memory

    def close(self) -> None:
        del self.memory
        os.close(self.fd)
        self._mapping.close()


class _HostMapping:
    def __init__(self, size: int, fd: int | None) -> None:
        if fd is None:
            fd = os.memfd_create("arena", os.MFD_ALLOW_SEALING)
            os.ftruncate(fd, size)
            # A runner that shrank the file would kill the judge with SIGBUS.
            fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
        self.fd = fd
        self.memory = torch.frombuffer(mmap.mmap(fd, size), dtype=torch.uint8)

    def close(self) -> None:
        del self.memory


class _CudaMapping:
    def __init__(self, size: int, fd: int | None) -> None:
        from cuda.bindings import driver  # comes with CUDA builds of torch only

        self._driver = driver
        torch.zeros(1, device="cuda")  # the driver calls need torch's context
        shareable = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        wanted = driver.CUmemAllocationProp()
        wanted.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        wanted.requestedHandleTypes = shareable
        minimum = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self._size = round_up(size, self._call("cuMemGetAllocationGranularity", wanted, minimum))
        if fd is None:
            self._handle = self._call("cuMemCreate", self._size, wanted, 0)
            self.fd = int(self._call("cuMemExportToShareableHandle", self._handle, shareable, 0))
        else:
            self._handle, self.fd = self._call("cuMemImportFromShareableHandle", fd, shareable), fd
        self._address = self._call("cuMemAddressReserve", self._size, 0, 0, 0)
        self._call("cuMemMap", self._address, self._size, 0, self._handle, 0)
        access = driver.CUmemAccessDesc()
        access.location = wanted.location
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        self._call("cuMemSetAccess", self._address, self._size, [access], 1)
        self.__cuda_array_interface__ = {
            "shape": (self._size,),
            "typestr": "|u1",
            "data": (int(self._address), False),
            "version": 3,
        }
        self.memory = torch.as_tensor(self, device="cuda")
        if fd is None:
            # The driver may hand back pages in which this judge once held expected outputs.
            self.memory.fill_(POISON)

    def close(self) -> None:
        del self.memory
        torch.cuda.synchronize()
        self._call("cuMemUnmap", self._address, self._size)
        self._call("cuMemAddressFree", self._address, self._size)
        self._call("cuMemRelease", self._handle)

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._driver, name)(*arguments)
        if status == self._driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise torch.OutOfMemoryError(f"no room for an arena of {self._size >> 20} MiB")
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{name} failed: {status.name}")
        return results[0] if results else None
