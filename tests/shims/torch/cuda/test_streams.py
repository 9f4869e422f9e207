"""Streams and devices. The simulated driver fails a test in which two uses of memory race."""

import contextlib
import threading

import pytest
import torch
from harness import MIB
from tensors import empty, span

import weir


@contextlib.contextmanager
def no_growth():
    """Otherwise weir grows as far as an earlier test's peak before it asks other streams."""
    weir.configure(f"memory_limit:{torch.cuda.memory_reserved()}")
    try:
        yield
    finally:
        weir.configure("memory_limit:0")


def read_on_main_and_delete(sim, main, side):
    """Leaves the read unfinished, with nothing but PyTorch's rule of reuse to protect it."""
    with torch.cuda.stream(side):
        batch = empty(64 * MIB)
        sim.sim_write(0, side.cuda_stream, *span(batch))
    main.wait_stream(side)
    sim.sim_busy(0, main.cuda_stream)
    sim.sim_read(0, main.cuda_stream, *span(batch))
    return batch.data_ptr()


@pytest.fixture(params=["default", "other"])
def main(request):
    stream = torch.cuda.default_stream() if request.param == "default" else torch.cuda.Stream()
    with torch.cuda.stream(stream):
        empty(1)
    return stream


def test_a_side_streams_block_goes_to_no_third_stream_while_the_main_one_reads_it(sim, main):
    side, third = torch.cuda.Stream(), torch.cuda.Stream()
    read_on_main_and_delete(sim, main, side)
    side.synchronize()
    with no_growth(), torch.cuda.stream(third):
        other = empty(64 * MIB)
        sim.sim_write(0, third.cuda_stream, *span(other))


def test_that_sequence_does_race_without_the_rule(sim, main):
    weir.configure("handoff:owner")
    try:
        test_a_side_streams_block_goes_to_no_third_stream_while_the_main_one_reads_it(sim, main)
    finally:
        weir.configure("handoff:all")
    assert sim.sim_first_violation() != b""
    sim.sim_clear_violations()


def test_a_side_streams_block_is_not_unmapped_while_the_main_one_reads_it(sim, main):
    read_on_main_and_delete(sim, main, torch.cuda.Stream())
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_reserved(), sim.sim_unfinished(0, main.cuda_stream)) == (0, 0)


def test_a_side_stream_reuses_its_block_in_the_next_iteration(sim, main):
    side, addresses = torch.cuda.Stream(), set()
    for _ in range(5):
        side.wait_stream(main)
        addresses.add(read_on_main_and_delete(sim, main, side))
    assert len(addresses) == 1


def test_finished_memory_serves_other_streams():
    empty(256 * MIB)
    for _ in range(8):
        torch.cuda.synchronize()
        with no_growth(), torch.cuda.stream(torch.cuda.Stream()):
            empty(256 * MIB)
    stats = weir.memory_stats(0)
    assert stats["num_device_free"] + stats["weir.num_stream_waits"] == 0
    assert torch.cuda.max_memory_reserved() < 512 * MIB


def test_record_stream_holds_a_block_until_that_stream_is_done(sim):
    side, tensor = torch.cuda.Stream(), empty(10 * MIB)  # which fills its chunk
    sim.sim_busy(0, side.cuda_stream)
    sim.sim_read(0, side.cuda_stream, *span(tensor))
    tensor.record_stream(side)
    del tensor
    assert torch.cuda.memory_stats()["active_bytes.all.current"] == 10 * MIB
    other = empty(10 * MIB)
    sim.sim_write(0, None, *span(other))


def test_the_warm_path_records_no_event_on_pytorchs_own_streams(sim):
    with torch.cuda.stream(torch.cuda.Stream()):
        empty(MIB)
        before = sim.sim_calls(b"cuEventRecord")
        for _ in range(100):
            empty(1024)
    assert sim.sim_calls(b"cuEventRecord") == before


def test_an_external_stream_may_be_destroyed_once_its_blocks_are_freed(sim):
    handle = sim.sim_stream_create(0)
    with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
        tensor = empty(10 * MIB)
    sim.sim_busy(0, handle)
    sim.sim_write(0, handle, *span(tensor))
    del tensor
    sim.sim_stream_destroy(handle)
    with no_growth():
        other = empty(10 * MIB)
    sim.sim_write(0, None, *span(other))
    del other
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_a_copy_between_devices_opens_old_and_new_memory_to_the_peer(sim):
    source, target = empty(4 * MIB, "cuda:0"), empty(4 * MIB, "cuda:1")
    target.copy_(source)
    assert sim.sim_accessible(0, *span(target))
    later = empty(512 * MIB, "cuda:1")
    assert sim.sim_accessible(0, *span(later))
    assert torch.cuda.memory_allocated(1) == 516 * MIB


def test_threads_on_their_own_streams_never_share_live_memory(sim):
    def work():
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            for step in range(200):
                tensor = empty((step % 7 + 1) * MIB)
                sim.sim_claim(0, stream.cuda_stream, *span(tensor))
                sim.sim_disclaim(*span(tensor))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert torch.cuda.memory_stats()["allocation.all.freed"] == 800
