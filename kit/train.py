"""Trains a small transformer, the same way each time, and prints what it saw as JSON.

usage: train.py (native | cudaMallocAsync | weir) (eager | reduce-overhead)
"""

import ctypes
import hashlib
import json
import os
import random
import sys
import time
from dataclasses import dataclass
from typing import Any

if __name__ == "__main__":  # PyTorch reads these as it loads
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    if sys.argv[1:2] == ["cudaMallocAsync"]:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"

import torch
from torch import nn


@dataclass(frozen=True)
class Shape:
    words: int = 8192
    width: int = 512
    heads: int = 8
    layers: int = 2
    batch: int = 16
    longest: int = 512
    steps: int = 96


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads = shape.width, shape.heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU())
        self.shrink = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Spelled out, since the fused kernels for attention need not be deterministic.
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        scores = query @ key.transpose(2, 3) * query.shape[3] ** -0.5
        place = torch.arange(x.shape[1], device=x.device)
        weights = scores.masked_fill(place > place[:, None], -1e9).softmax(3)
        x = x + self.merge((weights @ value).transpose(1, 2).flatten(2))
        return x + self.shrink(self.expand(x))


def make_batches(shape: Shape, distinct_lengths: int, device: str) -> list[torch.Tensor]:
    """Rows count upwards from a random word, which the model can learn."""
    choices = random.Random(1)
    lengths = [choices.randint(shape.longest // 8, shape.longest) for _ in range(distinct_lengths)]
    batches = []
    for step in range(shape.steps):
        starts = torch.randint(shape.words, (shape.batch, 1))
        rows = starts + torch.arange(lengths[step % len(lengths)] + 1)
        batches.append((rows % shape.words).to(device))
    return batches


def train(shape: Shape, device: str, compiled: bool) -> dict[str, Any]:
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    embed, head = nn.Embedding(shape.words, shape.width), nn.Linear(shape.width, shape.words)
    body = nn.Sequential(*(Layer(shape) for _ in range(shape.layers)), nn.LayerNorm(shape.width))
    model = nn.Sequential(embed, body, head)
    initial = {name: value.clone() for name, value in model.state_dict().items()}
    model.to(device)
    if compiled:  # the embedding stays outside, as its deterministic backward cannot be captured
        body = torch.compile(body, mode="reduce-overhead", dynamic=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    batches = make_batches(shape, 6 if compiled else shape.steps, device)  # a graph for each length

    def step(rows: torch.Tensor) -> torch.Tensor:
        if compiled:
            torch.compiler.cudagraph_mark_step_begin()
        logits = head(body(embed(rows[:, :-1])))
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    # The host waits only at the end of each half, so it runs ahead of the device as in real use.
    losses, times, middle = [], {}, shape.steps // 2
    for name, half in (("early_step_ms", batches[:middle]), ("step_ms", batches[middle:])):
        start = time.perf_counter()
        losses += torch.stack([step(rows) for rows in half]).tolist()
        times[name] = 1e3 * (time.perf_counter() - start) / len(half)
    memory = memory_figures(compiled) if device == "cuda" else {}
    weights = hashlib.sha256()
    for value in model.parameters():
        on_host = value.detach().cpu()
        weights.update(ctypes.string_at(on_host.data_ptr(), on_host.nbytes))

    # The control: the first step again, with one wrong number.
    initial["2.bias"][0] += 1
    model.load_state_dict(initial)
    return {
        "losses": [loss.hex() for loss in losses],
        "weights": weights.hexdigest(),
        "damaged_loss": step(batches[0]).item().hex(),
        "times": times,
        "memory": memory,
    }


def memory_figures(compiled: bool) -> dict[str, float]:
    figures = {
        "peak_allocated_mib": torch.cuda.max_memory_allocated() / 2**20,
        "peak_reserved_mib": torch.cuda.max_memory_reserved() / 2**20,
    }
    if torch.cuda.get_allocator_backend() == "weir":
        import weir

        figures["moves"] = weir.memory_stats(0)["weir.num_moves"]
    if compiled:
        from torch._inductor import cudagraph_trees

        manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
        figures["graphs"] = len(list(manager.get_roots())) if manager else 0
    return figures


def replace_cublas() -> torch.library.Library:
    """cuBLAS cannot start on the simulator. These allocate what it would fill."""
    library = torch.library.Library("aten", "IMPL")

    def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return left.new_empty(*left.shape[:-1], right.shape[-1])

    library.impl("mm", product, "CUDA")
    library.impl("bmm", product, "CUDA")
    library.impl("addmm", lambda _, left, right: product(left, right), "CUDA")
    return library


def main(allocator: str, mode: str) -> None:
    if allocator == "weir":
        import weir.torch

        weir.torch.install()
    if (found := torch.cuda.get_allocator_backend()) != allocator:
        sys.exit(f"the allocator is {found}, not {allocator}")
    _stand_ins = replace_cublas() if torch.cuda.get_device_name() == "Simulated GPU" else None
    print(json.dumps(train(Shape(), "cuda", compiled=mode != "eager")), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
