"""A block that is freed with its last reference."""

import weakref
from collections.abc import Callable

from weir._devices import StreamLike, stream_handle
from weir._library import Error, allocator, lib, pointer_from


def _free(pointer: int, _streams: object) -> None:
    try:
        lib().weir_free(allocator(), pointer)
    except Error as error:
        if error.status != "WEIR_ERROR_DEVICE_LOST":
            raise


class Block:
    """Keeps alive the objects of the streams that use it, as they must exist at its free."""

    def __init__(self, allocate: Callable[..., object], stream: StreamLike) -> None:
        """`allocate` is a call of the library's that lacks only its stream and its result."""
        self.stream = stream_handle(stream)
        self.pointer = pointer_from(allocate, self.stream)
        self._streams = {self.stream: stream}
        # Unlike __del__, this holds the streams even when they are garbage in the same cycle.
        weakref.finalize(self, _free, self.pointer, self._streams).atexit = False

    def record_stream(self, device: int, stream: StreamLike) -> None:
        handle = stream_handle(stream)
        if self.pointer:
            lib().weir_record_stream(device, self.pointer, handle)
        if isinstance(self._streams.get(handle), int | None):
            self._streams[handle] = stream
