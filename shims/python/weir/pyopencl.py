"""pyopencl on weir: pass `allocator=weir.pyopencl.Allocator(queue)` where a pool would go."""

import ctypes
import functools
import gc
import importlib
import weakref
from typing import Any

from weir._block import Block
from weir._library import OutOfMemoryError, allocator, lib, pointer_from, unsigned

__all__ = ["Allocator", "record_queue"]

# Arrays and kernels take buffers on every device, whether or not it has shared virtual memory.
_BUFFERS = 1


def _import_pyopencl() -> Any:
    """Where the system has no loader, weir is shown the one that pyopencl's wheel carries."""
    cl = importlib.import_module("pyopencl")
    try:
        ctypes.CDLL("libOpenCL.so.1")
    except OSError:
        ctypes.CDLL(cl._cl.__file__, ctypes.RTLD_GLOBAL)
    return cl


def _device_of(queue: Any) -> int:
    handles = queue.context.int_ptr, queue.device.int_ptr
    return pointer_from(lib().weir_opencl_adopt, allocator(), *handles, _BUFFERS)


class _Cache:
    """Empties a device's cache once nothing uses the device, as the end of a pool would."""

    def __init__(self, device: int) -> None:
        weakref.finalize(self, lib().weir_empty_cache, device).atexit = False


_caches: weakref.WeakValueDictionary[int, _Cache] = weakref.WeakValueDictionary()


def _retire(device: int, queue: Any, _cache: _Cache) -> None:
    lib().weir_stream_retire(device, queue.int_ptr)


class _AttachedQueue:
    """Stays attached, and alive, for as long as an allocator or a block holds it."""

    def __init__(self, device: int, queue: Any) -> None:
        self.int_ptr: int = queue.int_ptr
        lib().weir_stream_attach(device, self.int_ptr)
        cache = _caches.get(device) or _caches.setdefault(device, _Cache(device))
        weakref.finalize(self, _retire, device, queue, cache).atexit = False


class Allocator:
    """Gives buffers for work on an in-order `queue`. For any other queue, call `record_queue`.

    A buffer's memory is reused once the buffer object is gone.
    """

    def __init__(self, queue: Any) -> None:
        self._cl = _import_pyopencl()
        self._device = _device_of(queue)
        self._queue = _AttachedQueue(self._device, queue)
        self._alignment = queue.device.mem_base_addr_align // 8

    @property
    def device(self) -> str:
        """Such as "opencl:0", for `weir.memory_stats` and its like."""
        return str(lib().weir_device_describe(self._device).contents.label.decode())

    def __call__(self, size: int) -> Any:
        if not unsigned(size, "the size"):
            return None
        block = self._allocate(size)
        handle, offset = ctypes.c_void_p(), ctypes.c_size_t()
        lib().weir_block_buffer(allocator(), block.pointer, *map(ctypes.byref, (handle, offset)))
        buffer = self._cl.Buffer.from_int_ptr(handle.value).get_sub_region(offset.value, size)
        buffer._weir_block = block
        return buffer

    def _allocate(self, size: int) -> Block:
        """As pyopencl's own pool does, it collects garbage before it gives up."""
        request = functools.partial(lib().weir_alloc_aligned, self._device, size, self._alignment)
        try:
            return Block(request, self._queue)
        except OutOfMemoryError:
            gc.collect()
        try:
            return Block(request, self._queue)
        except OutOfMemoryError as error:
            code = self._cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE
            record = self._cl._cl._ErrorRecord(msg=str(error), code=code, routine="weir")
            raise self._cl.MemoryError(record) from None


def record_queue(buffer: Any, queue: Any) -> None:
    """Says that `queue` uses a buffer too, such as an array's `base_data`."""
    if not hasattr(buffer, "_weir_block"):
        raise ValueError("the buffer did not come from weir.pyopencl.Allocator")
    buffer._weir_block.record_stream(_device_of(queue), queue)
