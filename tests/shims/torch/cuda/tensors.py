"""Shorthands for the PyTorch tests."""

import pytest
import torch

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))


def since(*release):
    return pytest.mark.skipif(release > RELEASE, reason=f"new in PyTorch {release}")


def empty(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def span(tensor):
    return tensor.data_ptr(), tensor.nbytes


def reserved_in(pool):
    return sum(segment["total_size"] for segment in torch.cuda.memory_snapshot(pool))
