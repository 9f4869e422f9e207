"""What weir does for shared tensors beyond what PyTorch's allocator does."""

from harness import python

START = """
    import os, pytest, time, torch, weir, weir.torch
    from harness import GIB, MIB
    from receiver import Receiver
    from tensors import empty, ends, holding
    from torch.multiprocessing.reductions import reduce_tensor
    weir.torch.install()
"""


def test_a_receiver_on_pytorchs_allocator_opens_a_stitched_tensor_and_may_be_killed():
    code = """
    receiver = Receiver()
    assert receiver("backend") == "native"
    neighbours = [empty(size * MIB) for size in (21, 61, 41, 61, 21)]
    del neighbours[1::2]
    tensor = holding([1], 100 * MIB)
    assert weir.memory_stats(0)["weir.num_moves"]
    receiver("hold", tensor, tensor[1:])
    assert receiver("storages") == 1
    receiver("write", 2)
    assert ends(tensor) == [2, 2]
    del neighbours, tensor
    receiver("drop")
    torch.cuda.ipc_collect()
    assert torch.cuda.memory_allocated() == 0

    rebuild, arguments = reduce_tensor(empty(MIB))
    torch.UntypedStorage._release_ipc_counter_cuda(*arguments[11:13])
    torch.cuda.ipc_collect()
    with pytest.raises(RuntimeError, match="stale"):
        receiver("rebuild", rebuild, arguments)

    twice, in_flight = empty(50 * GIB), holding([3], MIB)
    receiver("hold", twice)
    receiver("drop")
    receiver("hold", twice, in_flight)
    rebuild, arguments = reduce_tensor(in_flight)
    del twice, in_flight
    with pytest.raises(torch.OutOfMemoryError):
        empty(50 * GIB)
    receiver.process.kill()
    receiver.process.join()
    deadline = time.monotonic() + 60  # weir's thread hears of it a moment later
    while True:
        try:
            empty(50 * GIB)
            break
        except torch.OutOfMemoryError:
            assert time.monotonic() < deadline
    torch.cuda.ipc_collect()
    successor = Receiver()
    successor("rebuild", rebuild, arguments)
    assert successor("read") == [[3, 3]]
    successor("drop")
    successor.end()
    torch.cuda.ipc_collect()
    assert torch.cuda.memory_allocated() == 0
    """
    python(START + code, WEIR_SIM="real_memory:true")


def test_memory_that_cannot_be_exported_names_the_setting_that_helps():
    code = """
    with pytest.raises(RuntimeError, match="WEIR_CONF=backing:plain"):
        reduce_tensor(empty(MIB))
    """
    python(START + code, WEIR_CONF="exportable:false")
