"""MemPool and graphs."""

import ctypes
import threading
import time

import pytest
import torch
from harness import GIB, MIB, compiled
from tensors import can_be_exported, empty, ends, holding, reserved_in, write

pytestmark = pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")

SOURCE = """
    long segments, stream, skips_driver, next = 1L << 40;
    void *take(long size, int device, long on) {
      void *pointer = (void *)next;
      if (skips_driver) next += size;
      else if (cudaMalloc(&pointer, size)) return 0;
      segments++, stream = on;
      return pointer;
    }
    void give(void *pointer, long size, int device, long on) {
      segments--;
      if (!skips_driver) cudaFree(pointer);
    }
"""


class Source:
    def __init__(self, path):
        self.allocator = torch.cuda.memory.CUDAPluggableAllocator(path, "take", "give").allocator()
        self._library = ctypes.CDLL(path)

    def __getitem__(self, name):
        return ctypes.c_long.in_dll(self._library, name)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return Source(compiled(SOURCE, tmp_path_factory.mktemp("source")))


@pytest.fixture(params=["cudaMalloc", "its own allocator"])
def make_pool(request, source):
    allocator = None if request.param == "cudaMalloc" else source.allocator
    return lambda **options: torch.cuda.MemPool(allocator, **options)


def test_a_live_pool_keeps_its_memory_through_empty_cache_and_pressure(make_pool):
    pool = make_pool()
    torch.cuda.set_per_process_memory_fraction(1 / 80)
    with torch.cuda.use_mem_pool(pool):
        address = empty(600 * MIB).data_ptr()
    torch.cuda.empty_cache()
    with pytest.raises(torch.OutOfMemoryError):
        empty(600 * MIB)
    assert reserved_in(pool.id) == 600 * MIB <= torch.cuda.memory_reserved()
    with torch.cuda.use_mem_pool(pool):
        assert empty(600 * MIB).data_ptr() == address
    del pool
    assert torch.cuda.memory_reserved() < 600 * MIB


def test_a_pool_makes_room_at_the_cost_of_the_cache(make_pool):
    empty(50 * GIB)
    pool = make_pool()
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(50 * GIB)
        with pytest.raises(torch.OutOfMemoryError):
            empty(50 * GIB)
    assert can_be_exported(tensor) and (holding([1], 8) + 1).nbytes == 8  # no error is left over


def test_small_and_medium_tensors_share_segments_unless_the_pool_does_not_split(make_pool):
    counts = []
    for no_split in (False, True):
        pool = make_pool(no_split=no_split)
        with torch.cuda.use_mem_pool(pool):
            tensors = [empty(size) for size in [MIB] * 2 + [4 * MIB] * 5]
        counts.append(len(pool.snapshot()))
        del tensors
    assert counts == [2, 7]


def test_a_pool_that_is_marked_lends_its_memory_and_that_is_no_failure(make_pool):
    pool = make_pool(use_on_oom=True)
    with torch.cuda.use_mem_pool(pool):
        address = empty(50 * GIB).data_ptr()
    assert empty(50 * GIB).data_ptr() == address
    assert torch.cuda.memory_stats()["num_ooms"] == 0
    with pytest.raises(torch.OutOfMemoryError):
        empty(60 * GIB)
    assert torch.cuda.memory_stats()["num_ooms"] == 1


def test_a_graph_may_be_captured_into_a_pool_in_the_strictest_mode(make_pool):
    pool, graph, given = make_pool(), torch.cuda.CUDAGraph(), holding([1], MIB)
    with torch.cuda.graph(graph, pool=pool.id):
        result = given.clone()
    write(given, [2])
    graph.replay()
    assert ends(result) == [2, 2] and reserved_in(pool.id) >= MIB


def test_a_graphs_tensors_can_be_exported_and_its_memory_goes_with_it():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensors = [empty(size) for size in (100, 3 * MIB, GIB)]
    assert all(map(can_be_exported, tensors))
    del tensors
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() > GIB
    del graph
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < GIB


def test_a_dead_graphs_memory_serves_a_full_device():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        empty(50 * GIB)
    graph.replay()
    del graph
    assert empty(50 * GIB).data_ptr()


def test_the_allocator_is_called_on_the_requests_stream_and_gets_each_segment_back(source):
    pool, stream = torch.cuda.MemPool(source.allocator), torch.cuda.Stream()
    with torch.cuda.use_mem_pool(pool), torch.cuda.stream(stream):
        tensor = empty(30 * MIB)
    assert (source["segments"].value, source["stream"].value) == (1, stream.cuda_stream)
    del tensor, pool
    assert source["segments"].value == 0


def test_memory_that_is_not_on_the_device_takes_no_room_there(source):
    source["skips_driver"].value = 1
    pool = torch.cuda.MemPool(source.allocator)
    with torch.cuda.use_mem_pool(pool):
        managed = empty(200 * GIB)
    assert empty(70 * GIB).data_ptr()
    del managed, pool
    source["skips_driver"].value = 0


# ---- Allocators in Python ----


@pytest.fixture
def python_pool():
    if not hasattr(torch.cuda.MemPool, "from_py_allocator"):
        pytest.skip("this PyTorch has none")
    runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.partition('.')[0]}")

    def make(before_alloc=lambda stream: None, before_free=lambda: None):
        def take(size, _device, stream):
            before_alloc(stream)
            pointer = ctypes.c_void_p()
            runtime.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(size))
            return pointer.value

        def give(pointer, *_):
            before_free()
            runtime.cudaFree(ctypes.c_void_p(pointer))

        return torch.cuda.MemPool.from_py_allocator(take, give)

    return make


def test_an_exception_reaches_the_caller_once_and_leaves_the_pool_usable(python_pool):
    problems = [KeyError("first")]

    def fail_once(_stream):
        if problems:
            raise problems.pop()

    pool = python_pool(fail_once)
    with torch.cuda.use_mem_pool(pool):
        with pytest.raises(KeyError, match="first"):
            empty(MIB)
        assert empty(MIB).data_ptr()
    with pytest.raises(torch.OutOfMemoryError):
        empty(81 * GIB)


def test_a_raw_request_passes_its_own_stream(python_pool):
    streams, stream = [], torch.cuda.Stream()
    pool = python_pool(streams.append)
    with torch.cuda.use_mem_pool(pool):
        torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(MIB, stream=stream))
    assert streams == [stream.cuda_stream]


@pytest.mark.parametrize("callback", ["before_alloc", "before_free"])
def test_the_gils_holder_allocates_while_another_thread_is_in_a_callback(python_pool, callback):
    inside = threading.Event()

    def work():
        pool = python_pool(**{callback: lambda *_: (inside.set(), time.sleep(0.2))})
        with torch.cuda.use_mem_pool(pool):
            empty(MIB)

    storage, thread = empty(0).untyped_storage(), threading.Thread(target=work)
    thread.start()
    assert inside.wait(60)
    storage.resize_(64 * MIB)  # which does not let go of the GIL
    thread.join()
