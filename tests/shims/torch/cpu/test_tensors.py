"""What a program can do with CPU tensors, in a process that is on weir."""

import io
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from harness import MIB
from host import filled, is_all, live, status

import weir
import weir.torch

MACHINE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
needs_onednn = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN"
)


@pytest.mark.parametrize("size", [512, 513, MIB, 5 * MIB + 1])
def test_a_tensor_is_aligned_counted_and_cached(size):
    before = live()
    tensor = filled(size)
    assert tensor.data_ptr() % 64 == 0
    assert size <= live() - before < size + 512
    assert weir.memory_stats("host")["allocated_bytes.all.current"] == live()
    reserved = weir.memory_reserved("host")
    del tensor
    assert (live(), weir.memory_reserved("host")) == (before, reserved)


@pytest.mark.parametrize("size", [0, 1, 511])
def test_a_tiny_tensor_stays_with_malloc_until_it_grows(size):
    before = live()
    tensor = filled(size, 7)
    assert tensor.data_ptr() % 64 == 0 and live() == before
    assert tensor.resize_(MIB)[:size].tolist() == [7] * size and live() == before + MIB


def test_resizing_keeps_the_contents_and_frees_the_old_block():
    before = live()
    tensor = filled(MIB, 7).resize_(4 * MIB)
    assert live() == before + 4 * MIB
    assert is_all(tensor[:MIB], 7)


def test_a_lazy_clone_is_copied_at_its_first_write():
    original = filled(2 * MIB, 3)
    clone, before = original._lazy_clone(), live()
    clone[0] = 4
    assert live() == before + 2 * MIB
    assert is_all(original, 3) and is_all(clone[1:], 3)


def test_sharing_moves_a_tensor_out_of_weir():
    before = live()
    tensor = filled(2 * MIB, 7).share_memory_()
    assert tensor.is_shared() and live() == before
    assert is_all(tensor, 7)


def test_a_loaded_tensor_is_on_weir():
    file = io.BytesIO()
    torch.save(filled(2 * MIB, 7), file)
    file.seek(0)
    before = live()
    tensor = torch.load(file)
    assert live() == before + 2 * MIB and is_all(tensor, 7)


@needs_onednn
@pytest.mark.parametrize(("words", "on_weir"), [(16, 0), (MIB, 4 * MIB)])
def test_onednn_takes_and_returns_raw_blocks(words, on_weir):
    dense = torch.rand(words)
    before = live()
    opaque = dense.to_mkldnn()
    assert live() == before + on_weir
    assert torch.equal(opaque.to_dense(), dense)
    del opaque
    assert live() == before


def test_threads_never_share_a_block():
    def churn(value):
        choose, kept = random.Random(value), [filled(1, value) for _ in range(8)]
        for _ in range(300):
            slot = choose.randrange(len(kept))
            assert is_all(kept[slot], value)
            kept[slot] = filled(int(2 ** choose.uniform(0, 22)), value)
            if choose.random() < 0.02:
                weir.empty_cache("host")

    before = live()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(churn, range(8)))
    assert live() == before


def memory_events(function, kind="[memory]"):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        function()
    events = profile.profiler.kineto_results.events()
    return [event.nbytes() for event in events if event.name() == kind]


@pytest.mark.parametrize("size", [100, 3 * MIB])
def test_the_profiler_sees_each_tensor_once(size):
    assert memory_events(lambda: torch.empty(size, dtype=torch.uint8)) == [size, -size]


def test_the_profiler_sees_a_failure():
    def fail():
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(2 * MACHINE, dtype=torch.uint8)

    assert len(memory_events(fail, "[OutOfMemory]")) == 1


@needs_onednn
@pytest.mark.parametrize("words", [16, MIB])
def test_the_profiler_sees_each_raw_block_once(words):
    dense = torch.rand(words)
    assert memory_events(dense.to_mkldnn) == [dense.nbytes, -dense.nbytes]


@pytest.mark.parametrize("size", [MACHINE + 1, 1 << 50, (1 << 63) - 1])
def test_too_large_a_tensor_is_pytorchs_error_with_weirs_account(size):
    kept, before = filled(4 * MIB, 7), live()
    words = f"^DefaultCPUAllocator: can't allocate memory. weir: .*{size} bytes"
    with pytest.raises(torch.OutOfMemoryError, match=words):
        torch.empty(size, dtype=torch.uint8)
    assert live() == before and is_all(kept, 7)


def test_a_limit_holds_until_it_is_lifted():
    weir.set_memory_limit(weir.memory_reserved("host") + 64 * MIB, "host")
    filled(30 * MIB)
    kept = filled(50 * MIB, 7)
    with pytest.raises(torch.OutOfMemoryError, match=r"host:0 is out of memory.*limit is"):
        filled(50 * MIB)
    weir.set_memory_limit(0, "host")
    assert is_all(filled(50 * MIB, 8), 8) and is_all(kept, 7)
    with pytest.raises(ValueError, match="a memory limit"):
        weir.set_memory_limit(-1, "host")


@pytest.mark.skipif(
    Path("/proc/sys/vm/overcommit_memory").read_text() == "2\n", reason="strict overcommit"
)
def test_untouched_tensors_may_outgrow_the_machine_as_they_may_without_weir():
    tensors = [torch.empty(MACHINE // 3, dtype=torch.uint8) for _ in range(5)]
    for value, tensor in enumerate(tensors):
        tensor[-1] = value
    assert [int(tensor[-1]) for tensor in tensors] == list(range(5))
    assert weir.memory_reserved("host") <= MACHINE


@pytest.mark.parametrize("size", [MIB // 16, 16 * MIB])
def test_emptying_the_cache_lowers_resident_memory(size):
    tensors = [filled(size) for _ in range(128 * MIB // size)]
    del tensors
    cached = status("RssAnon")
    weir.empty_cache("host")
    assert cached - status("RssAnon") > 120 * MIB


def test_many_tensors_make_few_kernel_mappings():
    def mappings():
        return Path("/proc/self/maps").read_text().count("\n")

    before = mappings()
    tensors = [torch.empty(2 * MIB, dtype=torch.uint8) for _ in range(500)]
    assert mappings() < before + len(tensors) // 20


def test_a_second_install_changes_nothing():
    tensor, before = filled(MIB), live()
    weir.torch.install_cpu()
    del tensor
    assert live() == before - MIB
