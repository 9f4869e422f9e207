"""Puts this process's PyTorch on weir, and starts each test with nothing cached."""

import ctypes
import gc
import subprocess
from pathlib import Path

import pytest
import torch

import weir.torch
from weir.torch._build import compile_command

weir.torch.install()
torch.cuda.init()
gc.freeze()  # so that a collection need not visit all of PyTorch


@pytest.fixture(autouse=True)
def _fresh(sim):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()


@pytest.fixture(scope="session")
def probe_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("probe") / "probe.so"
    source = Path(__file__).with_name("probe.cc").read_bytes()
    subprocess.run([*compile_command(torch, path), "-O0"], input=source, check=True)
    return str(path)


@pytest.fixture
def probe(probe_path):
    library = ctypes.CDLL(probe_path)
    for name in ("largest_block", "segment_start", "tracked_segment_bytes", "supplied_bytes"):
        getattr(library, name).restype = ctypes.c_size_t
    return library
