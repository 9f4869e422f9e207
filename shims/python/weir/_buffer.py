"""Arrays that other libraries take without a copy."""

import functools
import math
import sys
from collections.abc import Iterable

from weir import _dlpack
from weir._block import Block
from weir._devices import CUDA, HOST, PINNED, DeviceLike, StreamLike, device_handle
from weir._library import lib, unsigned
from weir._pool import Pool

# Each type's DLPack code and bits.
_DTYPES = {
    "bool": (_dlpack.BOOL, 8),
    "bfloat16": (_dlpack.BFLOAT, 16),
    **{f"int{bits}": (_dlpack.INT, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (_dlpack.UINT, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (_dlpack.FLOAT, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": (_dlpack.COMPLEX, bits) for bits in (64, 128)},
}
_DLPACK_DEVICES = {HOST: _dlpack.CPU, CUDA: _dlpack.CUDA, PINNED: _dlpack.CUDA_HOST}

# Both protocols name the default stream 1. In DLPack, -1 asks for no ordering.
_DEFAULT_STREAM = 1
_UNORDERED = -1


class Buffer:
    """An uninitialized row-major array, freed when neither it nor any view of it is left.

    Work on `stream` may use it. For any other stream but the default one, call `record_stream`.
    With a `pool`, leave `device` out.
    """

    def __init__(
        self,
        shape: int | Iterable[int],
        dtype: str = "uint8",
        *,
        device: DeviceLike = None,
        stream: StreamLike = None,
        pool: Pool | None = None,
    ) -> None:
        if dtype not in _DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
        extents = shape if isinstance(shape, Iterable) else (shape,)
        self._shape = tuple(unsigned(extent, "an extent", bits=63) for extent in extents)
        self._dtype = dtype
        size = unsigned(self.nbytes, "the size in bytes")
        self._device = pool._device if pool else device_handle(device)
        if pool is None:
            self._block = Block(functools.partial(lib().weir_alloc, self._device, size), stream)
        elif device is None or device_handle(device) == self._device:
            self._block = pool._allocate(size, stream)
        else:
            raise ValueError(f"the pool is not on device {device!r}")
        self._info = lib().weir_device_describe(self._device).contents

    @property
    def ptr(self) -> int:
        """The address, which is 0 for an empty array."""
        return self._block.pointer

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * _DTYPES[self._dtype][1] // 8

    @property
    def device(self) -> str:
        """Such as "cuda:0"."""
        return str(self._info.label.decode())

    def __repr__(self) -> str:
        return f"weir.Buffer({self.shape}, {self.dtype!r}, device={self.device!r})"

    def record_stream(self, stream: StreamLike) -> None:
        """Says that `stream` uses it too. A bare handle must stay valid until the free."""
        self._block.record_stream(self._device, stream)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self._info.type != CUDA or self._dtype == "bfloat16":
            raise AttributeError(f"{self!r} has no __cuda_array_interface__: use DLPack")
        # A consumer's stream is not known here, but is most often the default one.
        if self._block.stream:
            self.record_stream(None)
        order = "<" if sys.byteorder == "little" else ">"
        return {
            "version": 3,
            "shape": self._shape,
            "typestr": f"{order}{self._dtype[0]}{_DTYPES[self._dtype][1] // 8}",
            "data": (self.ptr, False),
            "strides": None,
            "stream": self._block.stream or _DEFAULT_STREAM,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._info.type not in _DLPACK_DEVICES:
            raise BufferError(f"memory on {self.device} cannot be exported through DLPack")
        return _DLPACK_DEVICES[self._info.type], self._info.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        if copy or dl_device not in (None, device):
            raise BufferError("a weir.Buffer is exported in place, and never copied")
        if self._info.type == CUDA and stream != _UNORDERED:
            self._hand_to(0 if stream in (None, _DEFAULT_STREAM) else stream)
        versioned = max_version is not None and max_version[0] >= 1
        dtype = _DTYPES[self._dtype]
        return _dlpack.capsule(self._block, self.ptr, device, self._shape, dtype, versioned)

    def _hand_to(self, consumer: int | None) -> None:
        consumer = unsigned(consumer or 0, "a stream handle")
        if consumer == self._block.stream:
            return
        lib().weir_stream_wait_for(self._device, consumer, self._device, self._block.stream)
        # Only the default stream is sure to exist when the buffer is freed.
        if consumer == 0:
            self.record_stream(None)
