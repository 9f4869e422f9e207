"""The real torch_memory_saver, in both of its modes."""

import os

import pytest
from harness import python

PAUSES_AND_RESUMES = """
    import sys, torch
    from harness import GIB, MIB, driver
    from tensors import empty, ends, holding
    from torch_memory_saver import torch_memory_saver as saver

    saver.hook_mode = sys.argv[1]
    free = lambda: torch.cuda.mem_get_info()[0]
    other = holding([9], MIB)
    with saver.region("cache"):
        cache = empty(60 * GIB)
        empty(GIB)
    with saver.region("weights", enable_cpu_backup=True):
        weights = holding([1], 30 * MIB)
    if sys.argv[1] == "preload":
        graph = torch.cuda.CUDAGraph()
        with saver.cuda_graph(graph, tag="graph"):
            empty(GIB)
            copy = weights.clone()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    before = free()
    saver.pause()
    assert free() - before >= (62 if sys.argv[1] == "preload" else 61) * GIB

    torch.cuda.empty_cache()
    empty(70 * GIB)
    torch.cuda.empty_cache()
    saver.resume()
    assert (ends(weights), ends(other), free()) == ([1, 1], [9, 9], before)
    assert driver().sim_accessible(0, cache.data_ptr(), cache.nbytes)
    if sys.argv[1] == "preload":
        graph.replay()
        assert ends(copy) == [1, 1]
    assert driver().sim_first_violation() == b"", driver().sim_first_violation()
    import os; os._exit(0)  # its pools would outlive its allocator
"""

PAUSES_EVERYTHING = """
    import torch
    from harness import GIB, MIB
    from tensors import empty
    from torch_memory_saver import torch_memory_saver as saver

    tensors = [empty(size) for size in (100, 3 * MIB, GIB)]
    with saver.disable():
        empty(GIB)
    saver.pause()
    free, total = torch.cuda.mem_get_info()
    assert free == total
    saver.resume()
"""


def preloaded():
    from torch_memory_saver import configure_subprocess

    with configure_subprocess():
        return {"LD_PRELOAD": os.environ["LD_PRELOAD"]}


@pytest.mark.parametrize("mode", ["preload", "torch"])
def test_regions_and_graphs_pause_and_resume(mode):
    python(PAUSES_AND_RESUMES, mode, **(preloaded() if mode == "preload" else {}))


def test_a_whole_process_pauses():
    python(PAUSES_EVERYTHING, TMS_INIT_ENABLE=1, **preloaded())
