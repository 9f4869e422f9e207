"""Each test here runs twice: on PyTorch's own allocator, and under `python -m weir run`.

PyTorch's packages leave out its tests, so these follow its documents.
"""

import gc
import os

import pytest
import torch

torch.cuda.init()
assert torch.cuda.get_allocator_backend() == os.environ["WEIR_TEST_BACKEND"]
gc.freeze()  # so that a collection need not visit all of PyTorch


@pytest.fixture(autouse=True)
def _fresh(sim):
    gc.collect()
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)
