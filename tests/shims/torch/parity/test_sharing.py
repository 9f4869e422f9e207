"""Tensors that cross processes."""

import pytest
import torch
from harness import MIB
from receiver import Receiver
from tensors import empty, ends, holding, write
from torch.multiprocessing.reductions import reduce_tensor


@pytest.fixture(scope="module")
def _receiver():
    argument = holding([5], 3 * MIB)
    receiver = Receiver(argument)
    assert receiver("read") == [[5, 5]]
    yield receiver
    receiver("drop")
    receiver.end()


@pytest.fixture
def receiver(_receiver):
    _receiver("drop")
    return _receiver


def among_holes(size):
    """Under weir, a stitched tensor, and the neighbours that make it one."""
    neighbours = [empty(each * MIB) for each in (21, 61, 41, 61, 21)]
    del neighbours[1::2]
    return holding([1], size), neighbours


def test_both_sides_see_each_others_writes_to_tensors_of_any_origin(receiver):
    large, neighbours = among_holes(100 * MIB)
    pool, graph = torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.use_mem_pool(pool):
        in_pool = [empty(100), empty(100)]
    with torch.cuda.graph(graph):
        in_graph = large[:100].clone()
    tensors = [large, neighbours[1][7:], empty(100), empty(2 * MIB, 1), in_pool[1], in_graph]
    for tensor in tensors:
        write(tensor, [1])
    receiver("hold", *tensors)
    assert receiver("read") == [[1, 1]] * len(tensors) and receiver("allocated") == 0
    receiver("write", 2)
    assert [ends(tensor) for tensor in tensors] == [[2, 2]] * len(tensors)
    assert receiver("backend") == torch.cuda.get_allocator_backend()


def test_views_of_one_storage_still_share_one(receiver):
    tensor = holding([1], MIB)
    receiver("hold", tensor, tensor[10:])
    receiver("hold", tensor[:5], holding([1], MIB))
    assert receiver("storages") == 2


def test_the_sender_keeps_a_tensor_until_the_receiver_lets_go(receiver):
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    before, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    receiver("rebuild", *reduce_tensor(holding([3], 40 * MIB)))
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    holding([4], 40 * MIB)
    assert receiver("read") == [[3, 3]] and torch.cuda.memory_allocated() == before + 40 * MIB
    receiver("drop")
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (before, reserved)


def test_a_stream_of_tensors_takes_bounded_memory(receiver):
    for value in range(60):
        receiver("hold", holding([value], 30 * MIB))
        assert receiver("read") == [[value, value]]
        receiver("drop")
    assert torch.cuda.max_memory_reserved() <= 150 * MIB
