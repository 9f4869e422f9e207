"""Trains a small model and prints the stats on which any caching allocator should agree."""

import json
import random

import torch

# Large blocks' bytes are left out, as PyTorch adds a remainder of up to 1 MiB to such a block.
AGREED = ("allocation.", "active.", "requested_bytes.", "num_ooms")
AGREED += ("allocated_bytes.small_pool.", "active_bytes.small_pool.")


def stats():
    flat = torch.cuda.memory_stats()
    return {key: flat[key] for key in flat if key.startswith(AGREED)}


weights = [torch.empty(n, 1024, device="cuda", requires_grad=True) for n in (3, 250, 4000)]
for _ in range(3):
    activations = [(weight * 2).tanh() for weight in weights]
    torch.autograd.backward(activations, [torch.empty_like(each) for each in activations])
    for weight in weights:
        weight.data -= 0.1 * weight.grad
        weight.grad = None
trained = stats()

torch.cuda.reset_peak_memory_stats()
torch.cuda.reset_accumulated_memory_stats()
choices, live = random.Random(1), {}
for _ in range(500):
    size = int(2 ** choices.uniform(0, 28))
    live[choices.randrange(20)] = torch.empty(size, dtype=torch.uint8, device="cuda")
try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    backend = torch.cuda.get_allocator_backend()
    print(json.dumps({"backend": backend, "trained": trained, "end": stats()}))
