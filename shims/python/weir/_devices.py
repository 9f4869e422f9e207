"""Devices and streams, as callers name them."""

import re
from typing import Protocol, TypeAlias

from weir._library import allocator, lib, pointer_from, unsigned

HOST, CUDA, PINNED = 0, 1, 1000
_TYPES = {"host": HOST, "cuda": CUDA, "pinned": PINNED}


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


class _CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


DeviceLike: TypeAlias = int | str | None
"""A CUDA index, "cuda:1", "host" or "pinned". None and "cuda" mean the current CUDA device."""

StreamLike: TypeAlias = int | _CudaStream | _TorchStream | _CupyStream | None
"""A stream's handle or another library's stream object. None means the default stream."""


def device_handle(device: DeviceLike) -> int:
    kind, index = CUDA, None
    if isinstance(device, int):
        index = device
    elif device is not None:
        match = re.fullmatch(r"(host|cuda|pinned)(?::([0-9]+))?", str(device))
        if not match:
            raise ValueError(f'{device!r} is not a device such as 0, "cuda:0", "host" or "pinned"')
        kind, index = _TYPES[match[1]], int(match[2]) if match[2] else None
    if index is None:
        return pointer_from(lib().weir_device_current, allocator(), kind)
    index = unsigned(index, "a device index", bits=31)
    return pointer_from(lib().weir_device_get, allocator(), kind, index)


def stream_handle(stream: StreamLike) -> int:
    if stream is None:
        return 0
    if isinstance(stream, int):
        return unsigned(stream, "a stream handle")
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    if hasattr(stream, "cuda_stream"):
        return stream.cuda_stream
    if hasattr(stream, "ptr"):
        return stream.ptr
    raise TypeError(f"{type(stream).__name__} is not a CUDA stream")
