"""Puts this process's CPU tensors on weir, and starts each test with nothing cached."""

import gc

import pytest

import weir
import weir.torch

weir.torch.install_cpu()
gc.freeze()  # so that a collection need not visit all of PyTorch


@pytest.fixture(autouse=True)
def _fresh():
    gc.collect()
    weir.set_memory_limit(0, "host")
    weir.empty_cache("host")
    weir.reset_peak_memory_stats("host")
