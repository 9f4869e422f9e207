"""CuPy on weir: `import weir.cupy; weir.cupy.install()`."""

import functools
import importlib
from types import ModuleType

from weir._allocator import configure, configured
from weir._block import Block
from weir._devices import device_handle
from weir._library import Error, OutOfMemoryError, lib

__all__ = ["install"]


def install() -> None:
    """Makes CuPy take its device memory from weir. Arrays made earlier stay in CuPy's pool."""
    try:
        cuda = importlib.import_module("cupy").cuda
    except ImportError as error:
        raise Error(f"cannot import CuPy: {error}") from error
    # CuPy's own pool reuses a block only on the stream that made it, and programs rely on that.
    configure("handoff:" + configured("handoff", "all"))
    cuda.set_allocator(functools.partial(_allocate, cuda))


def _allocate(cuda: ModuleType, size: int) -> object:
    index = cuda.runtime.getDevice()
    device = device_handle(index)
    try:
        block = Block(functools.partial(lib().weir_alloc, device, size), cuda.get_current_stream())
    except OutOfMemoryError as cause:
        reserved, limit = lib().weir_memory_reserved(device), lib().weir_memory_limit(device)
        error = cuda.memory.OutOfMemoryError(size, reserved, limit)
        error.args = (f"{error} weir: {cause}",)
        raise error from None
    return cuda.MemoryPointer(cuda.UnownedMemory(block.pointer, size, block, index), 0)
