"""Tensors of a size in bytes, and what weir and the kernel say of them."""

import re
from pathlib import Path

import torch

import weir


def filled(size, value=1):
    return torch.full((size,), value, dtype=torch.uint8)


def is_all(tensor, value):
    return tensor.numpy().min() == tensor.numpy().max() == value


def live():
    return weir.memory_allocated("host")


def status(key):
    """A size from /proc/self/status, such as VmRSS."""
    return 1024 * int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1])
