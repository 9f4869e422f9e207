"""Graphs, MemPool and checkpoints."""

import ctypes
import gc
import threading

import pytest
import torch
from harness import GIB, MIB
from tensors import empty, reserved_in, since, span

import weir

pytestmark = pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")


def capture(sim, size, **options):
    """A graph that writes a temporary, and that temporary's place."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        temporary = empty(size)
        sim.sim_write(0, torch.cuda.current_stream().cuda_stream, *span(temporary))
    return graph, span(temporary)


def in_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def test_a_graphs_memory_stays_mapped_and_unshared_until_the_graph_goes(sim):
    graph, place = capture(sim, 32 * MIB)
    pool = graph.pool()
    torch.cuda.empty_cache()
    other = empty(32 * MIB)
    sim.sim_claim(0, None, *span(other))
    graph.replay()
    assert sim.sim_accessible(0, *place) and other.data_ptr() != place[0]
    sim.sim_disclaim(*span(other))
    del graph
    torch.cuda.empty_cache()
    assert reserved_in(pool) == 0


def test_graphs_that_share_a_pool_share_its_memory_until_the_last_goes(sim):
    first, place = capture(sim, 32 * MIB)
    second, same = capture(sim, 32 * MIB, pool=first.pool())
    assert same == place
    del first
    torch.cuda.empty_cache()
    second.replay()
    assert sim.sim_accessible(0, *place)


def test_a_stream_that_forks_from_a_capture_allocates_in_its_pool():
    graph, fork = torch.cuda.CUDAGraph(), torch.cuda.Stream(priority=-1)
    with torch.cuda.graph(graph):
        fork.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(fork):
            empty(32 * MIB)
        torch.cuda.current_stream().wait_stream(fork)
    assert reserved_in(graph.pool()) >= 32 * MIB
    with torch.cuda.stream(fork):
        tensor = empty(256 * MIB)
    assert reserved_in(graph.pool()) < tensor.nbytes


def test_another_thread_may_allocate_and_empty_the_cache_during_a_capture():
    def disturb():
        empty(64 * MIB)
        torch.cuda.empty_cache()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        empty(MIB)
        in_thread(disturb)
    graph.replay()
    assert reserved_in(graph.pool()) < 64 * MIB


def test_out_of_memory_leaves_a_capture_whole():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), pytest.raises(torch.OutOfMemoryError):
        empty(81 * GIB)
    graph.replay()


def test_a_capture_stays_declared_while_pytorch_changes_its_route(sim, probe):
    graph, pool, reserved = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle(), []

    @ctypes.CFUNCTYPE(None)
    def between():
        torch.cuda.empty_cache()
        reserved.append(torch.cuda.memory_reserved())

    cached = [empty(64 * MIB)]
    with torch.cuda.graph(graph, pool=pool):
        cached.clear()
        probe.reroute(*map(ctypes.c_ulonglong, pool), between)
    assert reserved[0] >= 64 * MIB
    del graph
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= 2 * MIB  # the random generator's state


def test_a_mem_pool_takes_only_its_own_threads_requests():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        inside, outside = empty(4 * MIB), in_thread(lambda: empty(64 * MIB))
    assert pool.use_count() == 1
    assert sum(segment["allocated_size"] for segment in pool.snapshot()) == inside.nbytes
    assert torch.cuda.memory_allocated() >= inside.nbytes + outside.nbytes


def test_the_innermost_mem_pool_wins():
    outer, inner = torch.cuda.MemPool(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(outer):
        with torch.cuda.use_mem_pool(inner):
            empty(4 * MIB)
        assert reserved_in(outer.id) == 0 < reserved_in(inner.id)
        empty(4 * MIB)
    assert reserved_in(outer.id) > 0


def test_a_mem_pool_is_no_capture_so_the_cache_can_be_emptied_inside_it():
    empty(64 * MIB)
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        empty(32 * MIB)
        torch.cuda.empty_cache()
        assert 32 * MIB <= torch.cuda.memory_reserved() < 64 * MIB


def test_a_mem_pool_entered_during_a_capture_keeps_its_memory_for_the_graph(sim):
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.MemPool()
    with torch.cuda.graph(graph), torch.cuda.use_mem_pool(pool):
        place = span(empty(32 * MIB))
    torch.cuda.empty_cache()
    assert reserved_in(pool.id) >= 32 * MIB and sim.sim_accessible(0, *place)


def test_a_tensor_outlives_its_mem_pool(sim):
    pool = torch.cuda.MemPool()
    pool_id = pool.id
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(4 * MIB)
    del pool
    torch.cuda.empty_cache()
    assert sim.sim_accessible(0, *span(tensor)) and reserved_in(pool_id) >= 4 * MIB
    del tensor
    torch.cuda.empty_cache()
    assert reserved_in(pool_id) == 0


@pytest.fixture(scope="session")
def supplier(probe_path):
    return torch.cuda.memory.CUDAPluggableAllocator(probe_path, "supply", "take_back").allocator()


def test_a_mem_pools_own_allocator_supplies_its_segments_and_trackers_hear_of_them(probe, supplier):
    probe.track_segments()
    pool = torch.cuda.MemPool(supplier)
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(30 * MIB)
        with pytest.raises(torch.OutOfMemoryError):
            empty(80 * GIB)
    assert probe.supplied_bytes() == probe.tracked_segment_bytes() == reserved_in(pool.id) > 0
    del tensor, pool
    gc.collect()
    assert probe.supplied_bytes() == probe.tracked_segment_bytes() == 0


def test_trackers_hear_of_segments_in_pairs_when_the_backing_changes(probe):
    probe.track_segments()
    mapped = empty(30 * MIB)
    weir.configure("backing:plain")
    whole = empty(300 * MIB)
    del mapped
    torch.cuda.empty_cache()
    weir.configure("backing:auto")
    assert probe.tracked_segment_bytes() == whole.nbytes
    del whole
    torch.cuda.empty_cache()
    assert probe.tracked_segment_bytes() == 0


@pytest.mark.parametrize("captured", [False, True])
def test_a_mem_pools_allocator_gets_busy_segments_back_before_the_pool_is_gone(
    sim, probe, supplier, captured
):
    pool = torch.cuda.MemPool(supplier)
    if captured:
        graph, _ = capture(sim, 30 * MIB, pool=pool.id, capture_error_mode="relaxed")
        sim.sim_busy(0, None)
        graph.replay()
        del graph
    else:
        with torch.cuda.use_mem_pool(pool):
            sim.sim_busy(0, None)
            tensor = empty(30 * MIB)
            sim.sim_write(0, None, *span(tensor))
        del tensor
    assert probe.supplied_bytes() > 0
    del pool
    assert probe.supplied_bytes() == 0


def test_with_no_split_each_tensor_starts_a_segment(supplier):
    pool = torch.cuda.MemPool(supplier, no_split=True)
    with torch.cuda.use_mem_pool(pool):
        tensors = [empty(3 * MIB) for _ in range(3)]
    assert {t.data_ptr() for t in tensors} == {segment["address"] for segment in pool.snapshot()}


@pytest.mark.parametrize("use_on_oom", [False, True])
def test_a_graphs_pool_lends_its_memory_only_if_marked_for_use_on_oom(sim, use_on_oom):
    pool = torch.cuda.MemPool(use_on_oom=use_on_oom)
    stream = torch.cuda.Stream()
    _graph, place = capture(sim, 50 * GIB, pool=pool.id, stream=stream)
    with torch.cuda.stream(stream):
        if use_on_oom:
            assert empty(50 * GIB).data_ptr() == place[0]
        else:
            with pytest.raises(torch.OutOfMemoryError):
                empty(50 * GIB)


@since(2, 13)
def test_stats_give_each_private_pools_reserved_bytes():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        empty(4 * MIB)
    by_pool = torch.cuda.memory_stats_as_nested_dict()["reserved_bytes_by_private_pools"]
    assert by_pool[pool.id]["all"]["current"] == reserved_in(pool.id) > 0


def test_a_checkpoint_brings_back_the_blocks_that_were_live():
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=stream):
        first = empty(8 * MIB)
    pool, address = graph.pool(), first.data_ptr()
    checkpoint = torch._C._cuda_getCheckpointState(0, pool)
    del first
    with torch.cuda.graph(torch.cuda.CUDAGraph(), pool=pool, stream=stream):
        second = empty(24 * MIB)
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, {second.data_ptr()})

    torch._C._cuda_setCheckpointPoolState(0, checkpoint, [second.untyped_storage()._cdata], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, {address})
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, set())
    torch.cuda.caching_allocator_delete(address)
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set())
