"""Stats, limits and running out."""

import ctypes

import pytest
import torch
from harness import GIB, MIB, python
from tensors import empty

import weir


@pytest.mark.parametrize("api", [torch.accelerator, torch.cuda])
def test_stats_peaks_and_resets_work_as_with_pytorchs_own_allocator(api):
    tensor = empty(3 * MIB)
    assert api.memory_allocated() == weir.memory_allocated(0) == 3 * MIB
    assert api.memory_reserved() == weir.memory_reserved(0) >= 3 * MIB
    del tensor
    api.empty_cache()
    assert (api.memory_allocated(), api.memory_reserved()) == (0, 0)
    assert api.max_memory_allocated() == 3 * MIB
    assert api.max_memory_reserved() >= 3 * MIB
    api.reset_peak_memory_stats()
    assert (api.max_memory_allocated(), api.max_memory_reserved()) == (0, 0)
    assert api.memory_stats()["allocation.large_pool.freed"] == 1
    api.reset_accumulated_memory_stats()
    assert api.memory_stats()["allocation.large_pool.freed"] == 0


@pytest.mark.parametrize("api", [torch.accelerator, torch.cuda])
def test_every_key_has_weirs_value(api):
    tensors = [empty(size) for size in (1, 700, 5 * MIB, 70 * MIB)]
    del tensors[1:3]
    own = {key: value for key, value in weir.memory_stats(0).items() if "weir." not in key}
    assert len(own) == 122
    assert own.items() <= api.memory_stats().items()


def test_the_summary_shows_what_is_allocated():
    tensor = empty(24 * MIB)
    line = next(each for each in torch.cuda.memory_summary().splitlines() if "Allocated m" in each)
    assert f"{tensor.nbytes // 1024} KiB" in line


def test_an_empty_tensor_takes_nothing():
    assert empty(0).data_ptr() == 0
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == 0


def test_out_of_memory_is_pytorchs_error_with_weirs_explanation():
    held = empty(MIB)
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\..* weir: cuda:0 is"):
        empty(80 * GIB + 1)
    assert empty(MIB).data_ptr() not in (0, held.data_ptr())


def test_out_of_memory_is_counted_and_reaches_observers():
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *arguments: seen.append(arguments))
    with pytest.raises(torch.OutOfMemoryError):
        empty(81 * GIB)
    assert [arguments[:3] for arguments in seen] == [(0, 81 * GIB, 80 * GIB)]
    assert torch.cuda.memory_stats()["num_ooms"] == 1


@pytest.mark.parametrize(("fraction", "too_much"), [(0.125, 10 * GIB + 1), (0.0, 1)])
def test_a_memory_fraction_caps_the_device_until_it_is_lifted(fraction, too_much):
    torch.cuda.set_per_process_memory_fraction(fraction)
    try:
        assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(fraction, abs=1e-9)
        with pytest.raises(torch.OutOfMemoryError):
            empty(too_much)
        assert empty(too_much - 1).nbytes == too_much - 1
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert empty(too_much).data_ptr()


def test_the_largest_block_query_of_cudnn_sees_the_cache_and_the_driver(probe):
    empty(64 * MIB)
    assert 64 * MIB <= probe.largest_block(ctypes.c_size_t(1)) <= torch.cuda.memory_reserved()
    assert probe.largest_block(ctypes.c_size_t(0)) == torch.cuda.mem_get_info()[0]


def test_a_pointer_leads_to_its_segment(probe):
    tensor = empty(5 * MIB)
    (segment,) = torch.cuda.memory_snapshot()
    assert probe.segment_start(ctypes.c_void_p(tensor.data_ptr() + 9)) == segment["address"]


def test_raw_blocks_are_counted_and_a_second_free_is_an_error():
    pointer = torch.cuda.caching_allocator_alloc(MIB, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == MIB
    torch.cuda.caching_allocator_delete(pointer)
    with pytest.raises(RuntimeError, match="weir: "):
        torch.cuda.caching_allocator_delete(pointer)


def test_with_caching_off_blocks_come_from_the_driver():
    free = torch.cuda.mem_get_info()[0]
    torch.cuda.memory.caching_allocator_enable(False)
    try:
        tensor = empty(4 * MIB)
    finally:
        torch.cuda.memory.caching_allocator_enable(True)
    tensor.record_stream(torch.cuda.Stream())
    assert (torch.cuda.memory_reserved(), torch.cuda.mem_get_info()[0]) == (0, free - 4 * MIB)
    del tensor
    assert torch.cuda.mem_get_info()[0] == free


def test_the_profiler_sees_allocations():
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        empty(4 * MIB)
    assert {4 * MIB, -4 * MIB} <= {event.device_memory_usage for event in profile.events()}


@pytest.mark.parametrize("take", [torch.from_dlpack, lambda it: torch.as_tensor(it, device="cuda")])
def test_pytorch_takes_a_buffer_without_a_copy(take):
    buffer = weir.Buffer((4, 128), "float32", stream=torch.cuda.Stream())
    tensor, address = take(buffer), buffer.ptr
    del buffer
    assert (tensor.data_ptr(), tensor.shape, tensor.dtype) == (address, (4, 128), torch.float32)
    assert torch.cuda.memory_allocated() == 2048
    del tensor
    assert torch.cuda.memory_allocated() == 0


def test_pinned_memory_is_not_rounded_to_a_power_of_two():
    size = 522 * MIB
    tensor = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    assert size <= weir.memory_reserved("pinned") < size + 8 * MIB
    assert torch.cuda.host_memory_stats()["allocated_bytes.current"] < tensor.nbytes + 8 * MIB


def test_a_setting_for_pinned_memory_leaves_it_to_pytorch():
    code = """
        import torch, weir, weir.torch
        weir.torch.install()
        torch.cuda.init()
        tensor = torch.empty(3 << 20, dtype=torch.uint8, pin_memory=True)
        assert weir.memory_reserved("pinned") == 0
        assert torch.cuda.host_memory_stats()["allocated_bytes.current"] == 4 << 20
    """
    python(code, PYTORCH_ALLOC_CONF="pinned_use_cuda_host_register:True")
