"""One rank under torchrun: real collectives, with a tensor and a failure of its own."""

import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from tensors import empty

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.cuda.set_device(rank)
assert torch.cuda.get_allocator_backend() == "weir"
marker = empty(1000 + rank)

# gloo adds on the CPU, and takes a tensor on the GPU there through pinned memory.
for device in ("cpu", "cuda"):
    for step in range(3):
        values = torch.full((100_000,), float(rank + step)).to(device)
        dist.all_reduce(values)
        assert values.cpu().unique().tolist() == [2 * step + 1]
with pytest.raises(torch.OutOfMemoryError):
    empty(1 << 40)
Path(f"rank{rank}").write_text(str(os.getpid()))
dist.destroy_process_group()
