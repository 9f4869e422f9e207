"""The allocator's stats, errors, settings, snapshots and pinned memory."""

import os
import pickle
import re

import pytest
import torch
from harness import GIB, MIB, compiled, python
from tensors import empty, ends, holding, span


def test_stats_follow_tensors_and_only_empty_cache_lowers_reserved_memory():
    before = torch.cuda.memory_allocated()
    tensors = [empty(size) for size in (1, 513, 20 * MIB)]
    assert torch.cuda.memory_allocated() - before == 512 + 1024 + 20 * MIB
    reserved = torch.cuda.memory_reserved()
    del tensors
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (before, reserved)
    free = torch.cuda.mem_get_info()[0]
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] - free == reserved - torch.cuda.memory_reserved() > 0


def test_a_freed_block_serves_its_stream_at_once_and_a_recorded_one_only_when_finished(sim):
    address = empty(40 * MIB).data_ptr()
    tensor, stream = empty(40 * MIB), torch.cuda.Stream()
    assert tensor.data_ptr() == address
    sim.sim_busy(0, stream.cuda_stream)
    tensor.record_stream(stream)
    del tensor
    other = empty(40 * MIB)
    assert other.data_ptr() != address
    stream.synchronize()
    assert empty(40 * MIB).data_ptr() == address


def test_empty_cache_waits_for_a_stream_that_was_never_recorded(sim):
    tensor, stream = empty(40 * MIB), torch.cuda.Stream(priority=-1)
    sim.sim_busy(0, stream.cuda_stream)
    sim.sim_read(0, stream.cuda_stream, *span(tensor))
    del tensor
    torch.cuda.empty_cache()
    assert stream.query()


def test_the_out_of_memory_error_can_be_parsed():
    held = empty(GIB)
    torch.cuda.set_per_process_memory_fraction(0.5)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        empty(50 * GIB)
    assert re.match(
        r"CUDA out of memory\. Tried to allocate 50\.00 GiB\. GPU 0 has a total capacity of "
        r"80\.00 GiB of which 7\d\.\d\d GiB is free\. .*40\.00 GiB allowed; "
        r"Of the allocated memory \S+ [MG]iB is allocated by PyTorch, "
        r".*\S+ \w+ is reserved by PyTorch but unallocated\.",
        str(caught.value),
    )
    assert torch.cuda.memory_stats()["num_ooms"] == 1 and held.nbytes


def test_other_errors_keep_their_words():
    with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate more than 1EB memory"):
        empty(1 << 62)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(4096)


def test_a_full_device_takes_back_its_cache_before_it_fails():
    torch.cuda.set_per_process_memory_fraction(1 / 80)
    for size in (MIB, 8 * MIB, 900 * MIB):
        tensors = [empty(size) for _ in range(900 * MIB // size * 3 // 4 or 1)]
        del tensors
    assert torch.cuda.max_memory_reserved() <= GIB


def test_a_snapshot_adds_up_to_the_stats_and_has_stacks(tmp_path):
    torch.cuda.memory._record_memory_history(stacks="python")
    try:
        tensors = [empty(size) for size in (100, 3 * MIB, 30 * MIB)]
        del tensors[1]
        torch.cuda.memory._dump_snapshot(tmp_path / "snapshot")
    finally:
        torch.cuda.memory._record_memory_history(None)
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())
    segments = [segment for segment in snapshot["segments"] if segment["device"] == 0]
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()
    assert sum(segment["allocated_size"] for segment in segments) == torch.cuda.memory_allocated()
    assert all(sum(b["size"] for b in s["blocks"]) == s["total_size"] for s in segments)
    blocks = {block["address"]: block for segment in segments for block in segment["blocks"]}
    assert [blocks[tensor.data_ptr()]["frames"][0]["name"] for tensor in tensors] == ["empty"] * 2
    steps = [(entry["action"], entry["size"]) for entry in snapshot["device_traces"][0]]
    assert [action for action, size in steps if size == 3 * MIB] == [
        "alloc",
        "free_requested",
        "free_completed",
    ]


def test_settings_count_when_set_after_import_and_can_be_switched_for_a_moment():
    python("""
        import os
        os.environ["PYTORCH_ALLOC_CONF"] = "per_process_memory_fraction:0.9"
        import pytest, torch
        from tensors import can_be_exported, empty
        os.environ["PYTORCH_ALLOC_CONF"] = "per_process_memory_fraction:0.25"
        with pytest.raises(torch.OutOfMemoryError):
            empty(30 << 30)
        os.environ["PYTORCH_ALLOC_CONF"] = "per_process_memory_fraction:0.1"
        for expandable in (True, False, True, False):
            torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{expandable}")
            for size in (100, 3 << 20, 300 << 20):
                assert expandable or can_be_exported(empty(size))
                empty(size)
        assert torch.cuda.get_per_process_memory_fraction() == 0.25
    """)


def test_caching_can_be_turned_off_after_import():
    python("""
        import os, torch
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        tensor = torch.empty(1 << 20, device="cuda")
        assert tensor.data_ptr() and torch.cuda.memory_reserved() == 0
    """)


def test_a_library_that_interposes_cuda_malloc_sees_every_segment(tmp_path):
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        long segments, bytes;
        int cudaMalloc(void **out, long size) {
          int error = ((int (*)(void **, long))dlsym(RTLD_NEXT, "cudaMalloc"))(out, size);
          if (!error) segments++, bytes += size;
          return error;
        }
        int cudaFree(void *pointer) {
          segments -= pointer != 0;
          return ((int (*)(void *))dlsym(RTLD_NEXT, "cudaFree"))(pointer);
        }
    """
    code = """
        import ctypes, torch
        from tensors import empty
        seen = lambda name: ctypes.c_long.in_dll(ctypes.CDLL(None), name).value
        pool, graph, tensors = torch.cuda.MemPool(), torch.cuda.CUDAGraph(), [empty(100)]
        with torch.cuda.use_mem_pool(pool):
            tensors.append(empty(30 << 20))
        with torch.cuda.graph(graph):
            tensors.append(empty(40 << 20))
        assert seen("bytes") == torch.cuda.memory_reserved() >= 72 << 20
        assert {s["segment_pool_id"] for s in torch.cuda.memory_snapshot()} >= {(0, 0), pool.id}
        for size in (50, 60, 70):
            empty(size << 30)
        del tensors, pool, graph
        torch.cuda.empty_cache()
        assert seen("segments") == len(torch.cuda.memory_snapshot()) <= 1
    """
    python(code, LD_PRELOAD=f"{compiled(source, tmp_path)} {os.environ['LD_PRELOAD']}")


@pytest.mark.parametrize("package", ["nixl", "mooncake"])
def test_a_library_for_transfers_gets_memory_that_it_can_export(tmp_path, package):
    (tmp_path / package).mkdir()
    (tmp_path / package / "__init__.py").write_text("from . import engine")
    (tmp_path / package / "engine.py").touch()
    order = ["import torch; empty(1 << 30)", f"import {package}"]
    code = "; ".join(order if package == "nixl" else reversed(order))
    code = f"{code}; assert can_be_exported(empty(1 << 20))"
    python(code.replace("import torch", "from tensors import *"), cwd=tmp_path)


def test_a_resized_storage_keeps_its_contents():
    tensor = holding([7], 100)
    tensor.untyped_storage().resize_(30 * MIB)
    assert ends(tensor) == [7, 7]


# ---- Pinned memory ----


def pinned(size):
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


@pytest.fixture
def host_stat():
    torch._C._host_emptyCache()
    torch.cuda.reset_peak_host_memory_stats()
    return lambda key: torch.cuda.host_memory_stats()[key]


def test_pinned_memory_is_cached_counted_and_given_back(host_stat):
    before = host_stat("allocated_bytes.current")
    tensor = pinned(32 * MIB)
    address = tensor.data_ptr()
    assert tensor.is_pinned() and tensor[5:].is_pinned() and not pinned(0).data_ptr()
    assert host_stat("allocated_bytes.current") - before == 32 * MIB
    del tensor
    assert pinned(32 * MIB).data_ptr() == address
    torch._C._host_emptyCache()
    assert host_stat("allocated_bytes.current") == before < host_stat("allocated_bytes.peak")


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize("default_stream", [False, True])
def test_pinned_memory_is_not_reused_before_its_copy(sim, host_stat, device, default_stream):
    stream = torch.cuda.default_stream(device) if default_stream else torch.cuda.Stream(device)
    with torch.cuda.stream(stream):
        source, target = pinned(32 * MIB).fill_(1), empty(MIB, device)
        sim.sim_busy(device, stream.cuda_stream)
        target.copy_(source[-MIB:], non_blocking=True)
    del source
    pinned(32 * MIB).fill_(2)
    stream.synchronize()
    assert ends(target) == [1, 1]


def test_a_graph_keeps_the_pinned_memory_that_it_copies_from():
    graph, source, target = torch.cuda.CUDAGraph(), pinned(MIB), empty(MIB)
    with torch.cuda.graph(graph):
        target.copy_(source, non_blocking=True)
    for value in (3, 4):
        source.fill_(value)
        graph.replay()
        assert ends(target) == [value, value]


@pytest.mark.skipif(not hasattr(torch.cuda, "HostMemPool"), reason="this PyTorch has none")
def test_a_host_pool_keeps_its_blocks_apart():
    pool = torch.cuda.HostMemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        address = pinned(MIB).data_ptr()
    assert pinned(MIB).data_ptr() != address
    with torch.cuda.use_mem_pool(pool):
        assert pinned(MIB).data_ptr() == address
