"""Sends a tensor that does not start its segment to a child, which reads and overwrites it."""

import torch


def child(_rank, tensor):
    assert torch.cuda.get_allocator_backend() == "weir"
    assert torch.cuda.memory_allocated() == 0
    assert tensor.tolist() == [1, 2, 3]
    tensor.copy_(torch.tensor([4, 5, 6]))
    torch.cuda.synchronize()


if __name__ == "__main__":
    neighbour, shared = torch.tensor([9], device="cuda"), torch.tensor([1, 2, 3], device="cuda")
    torch.multiprocessing.spawn(child, (shared,))
    assert (neighbour.tolist(), shared.tolist()) == ([9], [4, 5, 6])
