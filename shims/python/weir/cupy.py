"""CuPy on weir: `import weir.cupy; weir.cupy.install()`."""

import functools
import gc
import importlib
import threading
import weakref
from types import ModuleType
from typing import Any

from weir import _neighbours
from weir._block import Block
from weir._devices import device_handle
from weir._library import Error, OutOfMemoryError, lib

__all__ = ["install"]

_UNIT = 512  # to which both CuPy and weir round a size
_NO_STREAM = (1 << 64) - 1  # WEIR_NO_STREAM


def install() -> None:
    """Makes CuPy take its device and pinned memory from weir, and its default pools describe that.

    Arrays made earlier stay in CuPy's own pools.
    """
    try:
        cupy: Any = importlib.import_module("cupy")
    except ImportError as error:
        raise Error(f"cannot import CuPy: {error}") from error
    if not isinstance(cupy.get_default_memory_pool(), _DevicePool):
        cupy._default_memory_pool = _as_kind_of(cupy.get_default_memory_pool(), _DevicePool, cupy)
        own = cupy.get_default_pinned_memory_pool()
        cupy._default_pinned_memory_pool = _as_kind_of(own, _PinnedPool, cupy)
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)
    _neighbours.prepare()


def _as_kind_of(own: object, methods: type, cupy: ModuleType) -> object:
    """Programs may check a pool's type, which cannot be named before CuPy is imported."""
    return type(type(own).__name__, (methods, type(own)), {})(cupy.cuda, own)


class _Device:
    """CuPy's share of one GPU."""

    def __init__(self, runtime: ModuleType, index: int) -> None:
        self.handle = device_handle(index)
        self.used = 0
        self.grown = 0  # reserved bytes that CuPy's requests have added, while it had a limit
        self.lock = threading.RLock()  # a collection may free an array at any time
        # CuPy opens a GPU to another when a kernel needs it, in a way that misses virtual memory.
        try:
            for peer in range(runtime.getDeviceCount()):
                lib().weir_grant_peer_access(self.handle, device_handle(peer))
        except Error as error:
            _neighbours.use_plain_backing(f"CuPy could not copy between GPUs otherwise ({error})")

    def book(self, size: int, limit: int = 0) -> bool:
        with self.lock:
            if limit and self.used + size > limit:
                return False
            self.used += size
            return True

    def stay_under(self, limit: int, growth: int) -> None:
        """A limit is there to leave memory to others, so CuPy must not grow the cache past it."""
        self.grown = min(self.grown + growth, self.used + self.cached())
        if self.grown > limit:
            before = self.reserved()
            lib().weir_trim(self.handle, max(0, before - (self.grown - limit)))
            self.grown -= before - self.reserved()

    def reserved(self) -> int:
        return int(lib().weir_memory_reserved(self.handle))

    def cached(self) -> int:
        return max(0, self.reserved() - int(lib().weir_memory_allocated(self.handle)))


class _DevicePool:
    """`cupy.cuda.MemoryPool`. Its limit and its used bytes cover CuPy's arrays alone."""

    def __init__(self, cuda: ModuleType, own: Any) -> None:
        super().__init__()
        self._cuda, self._own = cuda, own
        self._devices: dict[int, _Device] = {}

    def _device(self, index: int | None = None) -> _Device:
        index = self._cuda.runtime.getDevice() if index is None else index
        found = self._devices.get(index)
        return found or self._devices.setdefault(index, _Device(self._cuda.runtime, index))

    def malloc(self, size: int) -> object:
        index = self._cuda.runtime.getDevice()
        device, size = self._device(index), -(-size // _UNIT) * _UNIT
        # Arrays in reference cycles go only in a collection, and their finalizers may need two.
        for collections_left in (2, 1, 0):
            try:
                block = self._allocate(device, size)
            except OutOfMemoryError as error:
                cause = str(error)
            else:
                memory = self._cuda.UnownedMemory(block.pointer, size, block, index)
                return self._cuda.MemoryPointer(memory, 0)
            if collections_left:
                gc.collect()
                self._own.free_all_blocks()
        failure = self._cuda.memory.OutOfMemoryError(size, self.total_bytes(), self.get_limit())
        failure.args = (f"{failure} weir: {cause}",)
        raise failure

    def _allocate(self, device: _Device, size: int) -> Block:
        limit = self.get_limit()
        if not device.book(size, limit and max(1, limit - self._own.total_bytes())):
            raise OutOfMemoryError("CuPy's arrays have reached the pool's limit")
        reserved = device.reserved() if limit else 0
        try:
            allocate = functools.partial(lib().weir_alloc, device.handle, size)
            block = Block(allocate, self._cuda.get_current_stream())
        except BaseException:
            device.book(-size)
            raise
        weakref.finalize(block, device.book, -size).atexit = False
        if limit and device.reserved() > reserved:
            device.stay_under(limit, device.reserved() - reserved)
        return block

    def free_all_blocks(self, stream: object = None) -> None:
        self._own.free_all_blocks(stream)
        lib().weir_empty_cache(self._device().handle)

    def n_free_blocks(self) -> int:
        """weir's cache counts as one."""
        return int(self._own.n_free_blocks()) + (self._device().cached() > 0)

    def used_bytes(self) -> int:
        return int(self._own.used_bytes()) + self._device().used

    def free_bytes(self) -> int:
        cached, limit = int(self._own.free_bytes()) + self._device().cached(), self.get_limit()
        return min(cached, max(0, limit - self.used_bytes())) if limit else cached

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    # CuPy's own pool keeps each device's limit, and reads $CUPY_GPU_MEMORY_LIMIT.

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        self._own.set_limit(size, fraction)

    def get_limit(self) -> int:
        return int(self._own.get_limit())


class _PinnedMemory:
    def __init__(self, size: int) -> None:
        allocate = functools.partial(lib().weir_alloc, device_handle("pinned"), size)
        self._block = Block(allocate, _NO_STREAM)
        self.ptr, self.size = self._block.pointer, size

    def __int__(self) -> int:
        return self.ptr


class _PinnedPool:
    """`cupy.cuda.PinnedMemoryPool`. CuPy itself keeps the memory until its copies are done."""

    def __init__(self, cuda: ModuleType, own: Any) -> None:
        super().__init__()
        self._cuda, self._own = cuda, own

    def malloc(self, size: int) -> object:
        try:
            return self._cuda.PinnedMemoryPointer(_PinnedMemory(size), 0)
        except OutOfMemoryError:
            return self._own.malloc(size)  # whose error CuPy knows how to do without

    def free_all_blocks(self) -> None:
        self._own.free_all_blocks()
        lib().weir_empty_cache(device_handle("pinned"))

    def n_free_blocks(self) -> int:
        """weir's cache counts as one."""
        pinned = device_handle("pinned")
        is_cached = lib().weir_memory_reserved(pinned) > lib().weir_memory_allocated(pinned)
        return int(self._own.n_free_blocks() + is_cached)
