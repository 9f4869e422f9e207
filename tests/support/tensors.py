"""Shorthands for the PyTorch tests."""

import ctypes

import pytest
import torch
from harness import driver

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))


def since(*release):
    return pytest.mark.skipif(release > RELEASE, reason=f"new in PyTorch {release}")


def empty(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def span(tensor):
    return tensor.data_ptr(), tensor.nbytes


def reserved_in(pool):
    return sum(segment["total_size"] for segment in torch.cuda.memory_snapshot(pool))


def can_be_exported(tensor):
    """Whether legacy CUDA IPC takes its allocation, as serving libraries ask."""
    answer = ctypes.c_uint()
    legacy_ipc_capable = 10
    pointer = ctypes.c_void_p(tensor.data_ptr())
    assert not driver().cuPointerGetAttribute(ctypes.byref(answer), legacy_ipc_capable, pointer)
    return bool(answer.value)


def holding(values, size):
    """A tensor that begins and ends with these bytes. Copies work where kernels do not."""
    tensor = empty(size)
    write(tensor, values)
    return tensor


def write(tensor, values):
    source = torch.tensor(values, dtype=torch.uint8)
    tensor[: len(values)].copy_(source)
    tensor[-len(values) :].copy_(source)


def ends(tensor, count=1):
    return tensor[:count].tolist() + tensor[-count:].tolist()
