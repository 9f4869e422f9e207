"""Memory history and snapshots."""

import pickle
import time

import pytest
import torch
from harness import GIB, MIB, python
from tensors import empty, since
from torch.cuda import _memory_viz, memory

import weir


@pytest.fixture(autouse=True)
def _stop_recording():
    yield
    memory._record_memory_history(None)


def make_activations():
    return empty(5 * MIB)


def events(*actions):
    return [event for event in memory._snapshot()["device_traces"][0] if event["action"] in actions]


def functions(holder):
    return [frame["name"] for frame in holder.get("frames", ())]


def block_of(tensor, snapshot):
    blocks = (block for segment in snapshot["segments"] for block in segment["blocks"])
    return next(block for block in blocks if block["address"] == tensor.data_ptr())


def assert_the_viewer_opens(snapshot, live_bytes):
    assert f"total_allocated: {live_bytes / MIB:.1f}MiB" in _memory_viz.segsum(snapshot)
    assert "5.0MiB" in _memory_viz.trace(snapshot)
    assert "<script" in _memory_viz.trace_plot(snapshot)
    assert "<script" in _memory_viz.segment_plot(snapshot)


def test_a_dumped_snapshot_has_python_frames_and_opens_in_the_viewer(tmp_path):
    memory._record_memory_history(stacks="python")
    kept = make_activations()
    make_activations()
    memory._dump_snapshot(tmp_path / "dump.pickle")
    snapshot = pickle.loads((tmp_path / "dump.pickle").read_bytes())

    assert "make_activations" in functions(block_of(kept, snapshot))
    trace = snapshot["device_traces"][0]
    actions = [event["action"] for event in trace if event["action"] != "segment_map"]
    assert actions == ["alloc", "alloc", "free_requested", "free_completed", "snapshot"]
    assert all(functions(event) for event in trace if event["action"] != "free_completed")
    assert all(abs(event["time_us"] / 1e6 - time.time()) < 3600 for event in trace)
    assert_the_viewer_opens(snapshot, kept.nbytes)


def test_weirs_own_pickle_opens_in_the_viewer(tmp_path):
    weir.configure("history:1000")
    kept, side = make_activations(), torch.cuda.Stream()
    make_activations().record_stream(side)
    with pytest.raises(torch.OutOfMemoryError):
        empty(81 * GIB)
    weir.write_snapshot(tmp_path / "weir.pickle", "pytorch")
    snapshot = pickle.loads((tmp_path / "weir.pickle").read_bytes())

    assert block_of(kept, snapshot)["requested_size"] == kept.nbytes
    assert_the_viewer_opens(snapshot, kept.nbytes)


def test_max_entries_keeps_the_newest_events():
    memory._record_memory_history(stacks="python", max_entries=4)
    tensors = [empty(size) for size in range(1, 11)]
    assert [event["size"] for event in events("alloc")] == [8, 9, len(tensors)]


def test_state_alone_gives_frames_to_blocks_but_not_to_events():
    memory._record_memory_history("state", context="state", stacks="python")
    tensor = make_activations()
    snapshot = memory._snapshot()
    assert "make_activations" in functions(block_of(tensor, snapshot))
    assert not any(map(functions, snapshot["device_traces"][0]))


def test_stopping_drops_the_history():
    memory._record_memory_history(stacks="python")
    make_activations()
    assert torch._C._cuda_isHistoryEnabled() and events("alloc")
    memory._record_memory_history(None)
    make_activations()
    assert not torch._C._cuda_isHistoryEnabled() and not events("alloc")


def test_clear_history_starts_afresh():
    memory._record_memory_history(stacks="python")
    empty(1)
    memory._record_memory_history(stacks="python", clear_history=True)
    empty(2)
    assert [event["size"] for event in events("alloc")] == [2]


def test_out_of_memory_is_in_the_history_with_its_frames():
    memory._record_memory_history(stacks="python")
    with pytest.raises(torch.OutOfMemoryError):
        empty(81 * GIB)
    (event,) = events("oom")
    assert event["size"] == 81 * GIB and "empty" in functions(event)


def test_metadata_and_annotations_are_recorded():
    memory._record_memory_history(stacks="python", global_record_annotations=True)
    memory._set_memory_metadata("forward")
    with torch.profiler.record_function("step"):
        empty(1)
    memory._set_memory_metadata("")
    empty(1)
    assert [event["user_metadata"] for event in events("alloc")] == ["forward", ""]
    assert [each["name"] for each in memory._snapshot()["external_annotations"]] == ["step"] * 2


@since(2, 11)
def test_skipped_actions_are_left_out():
    memory._record_memory_history(stacks="python", skip_actions=["free_requested"])
    empty(1)
    assert [event["action"] for event in events("alloc", "free_requested")] == ["alloc"]


@since(2, 14)
def test_a_live_tensor_gives_its_traceback_and_takes_an_annotation():
    memory._record_memory_history(stacks="python")
    tensor = make_activations()
    frames = torch._C._cuda_allocationTraceback(tensor.data_ptr())
    assert "make_activations" in functions({"frames": frames})
    torch._C._cuda_annotateMemory(tensor.data_ptr(), "saved for backward")
    (event,) = events("annotate")
    assert (event["addr"], event["user_metadata"]) == (tensor.data_ptr(), "saved for backward")


def test_a_threads_metadata_outlives_the_tensors_that_static_destructors_free(probe_path):
    code = """
        import ctypes, sys, torch, weir.torch
        weir.torch.install()
        torch.cuda.init()
        torch.cuda.memory._record_memory_history(context=None)
        torch.cuda.memory._set_memory_metadata("long enough to be on the heap")
        ctypes.CDLL(sys.argv[1]).keep_until_exit()
    """
    assert python(code, probe_path) == "long enough to be on the heap\n"
