"""What the shim cannot do for tensors that cross processes: receivers that die, or lack weir.

PyTorch keeps a sent tensor until a counter in shared memory says that its receiver has let go.
"""

import ctypes
import dataclasses
import functools
import importlib
import os
import struct
import threading
import weakref
from pathlib import Path
from types import ModuleType
from typing import Any

from weir._devices import device_handle
from weir._library import (
    Callbacks,
    Error,
    PressureCallback,
    ShareHandle,
    allocator,
    lib,
    pointer_from,
)

_MARK = b"weir"  # before a weir_share_handle; see shims/torch/cuda/sharing.cc


def _is_weirs(handle: bytes | None) -> bool:
    size = len(_MARK) + ctypes.sizeof(ShareHandle)
    return handle is not None and len(handle) == size and handle.startswith(_MARK)


# ---- Sending ----


_Counter = tuple[bytes, int]  # the name of its shared memory, and its place there


def _is_counted_down(counter: _Counter) -> bool:
    header, form = 64, struct.Struct("q")  # as PyTorch lays the file out
    try:
        with open(b"/dev/shm" + counter[0], "rb") as file:
            file.seek(header + form.size * counter[1])
            return bool(form.unpack(file.read(form.size))[0] <= 0)
    except FileNotFoundError:  # it goes with its last counter
        return True


@dataclasses.dataclass
class _Sent:
    counters: list[_Counter] = dataclasses.field(default_factory=list)
    released: int = 0


class _Sender:
    """Counts down for receivers that have died, which PyTorch would wait for for ever."""

    def __init__(self, torch: ModuleType, receivers_have_weir: bool) -> None:
        self._torch, self._receivers_have_weir = torch, receivers_have_weir
        self._share, self._collect = torch.UntypedStorage._share_cuda_, torch._C._cuda_ipc_collect
        self._sent: dict[bytes, _Sent] = {}
        self._lock = threading.RLock()
        self._collect_at = 0
        self._watched: set[int] = set()
        self._callbacks = Callbacks(on_pressure=PressureCallback(lambda *_: self.collect()))

    def share(self, storage: object) -> tuple[Any, ...]:
        device, handle, size, offset, counter_file, counter, *rest = shared = self._share(storage)
        if not _is_weirs(handle):
            return tuple(shared)
        if len(self._sent) >= self._collect_at:
            self.collect()
        with self._lock:
            self._sent.setdefault(handle, _Sent()).counters.append((counter_file, counter))
        if device not in self._watched:
            self._watched.add(device)
            lib().weir_callbacks_add(device_handle(device), ctypes.byref(self._callbacks))
        handle = handle if self._receivers_have_weir else _Handle(handle)
        return device, handle, size, offset, counter_file, counter, *rest

    def collect(self) -> bool:
        """Says whether it has counted any down."""
        released = False
        for handle, sent in list(self._sent.items()):
            opens, abandoned = ctypes.c_size_t(), ctypes.c_size_t()
            try:
                lib().weir_share_count(
                    allocator(), handle[len(_MARK) :], ctypes.byref(opens), ctypes.byref(abandoned)
                )
            except Error:  # the block has been freed
                self._sent.pop(handle, None)
                continue
            if not opens.value and abandoned.value > sent.released:
                released |= self._count_down(sent, abandoned.value)
        self._collect_at = 2 * len(self._sent)
        self._collect()
        return released

    def _count_down(self, sent: _Sent, abandoned: int) -> bool:
        """Nothing says whose a counter is, so they go once only dead receivers' can be left."""
        with self._lock:
            sent.counters = [each for each in sent.counters if not _is_counted_down(each)]
            if len(sent.counters) > abandoned - sent.released:
                return False
            counters, sent.counters, sent.released = sent.counters, [], abandoned
            for counter in counters:
                self._torch.UntypedStorage._release_ipc_counter_cuda(*counter)
            return bool(counters)


def install(torch: ModuleType) -> None:
    startup = str(Path(__file__).parents[1] / "_startup")
    sender = _Sender(torch, startup in os.environ.get("PYTHONPATH", "").split(os.pathsep))

    def share(storage: object) -> tuple[Any, ...]:
        return sender.share(storage)

    def collect() -> None:
        sender.collect()

    torch.UntypedStorage._share_cuda_ = share
    torch._C._cuda_ipc_collect = collect


# ---- Receiving on PyTorch's own allocator ----


class _Handle(bytes):
    """Teaches the process that unpickles it to open it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (bytes(self),)


def _receive(handle: bytes) -> bytes:
    _prepare_to_receive()
    return handle


@functools.cache
def _prepare_to_receive() -> None:
    torch = importlib.import_module("torch")
    open_in_pytorch = torch.UntypedStorage._new_shared_cuda

    def open_storage(device: int, handle: bytes, *rest: Any) -> object:
        if not _is_weirs(handle) or torch.cuda.get_allocator_backend() == "weir":
            return open_in_pytorch(device, handle, *rest)
        return torch.as_tensor(_Received(torch, device, handle, *rest)).untyped_storage()

    torch.UntypedStorage._new_shared_cuda = staticmethod(open_storage)


class _Received:
    """Another process's block. PyTorch keeps this object for as long as the storage."""

    def __init__(self, torch: ModuleType, index: int, handle: bytes, *rest: Any) -> None:
        size, offset, counter_file, counter, event, must_wait = rest
        device = device_handle(index)
        if must_wait:
            torch.cuda.Event.from_ipc_handle(index, event).wait(torch.cuda.current_stream(index))
        pointer = pointer_from(lib().weir_share_open, device, handle[len(_MARK) :])
        self.__cuda_array_interface__ = {
            "data": (pointer + offset, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 2,
        }

        def close() -> None:
            torch.cuda.synchronize(index)
            lib().weir_import_close(device, pointer)
            torch.UntypedStorage._release_ipc_counter_cuda(counter_file, counter)

        weakref.finalize(self, close).atexit = False
