"""Real CuPy. Each test runs in a process of its own, as this CuPy needs an older NumPy."""

import os
import re
import textwrap
from pathlib import Path

import pytest
from harness import python

CUPY = os.environ.get("WEIR_TEST_CUPY")
pytestmark = pytest.mark.skipif(not CUPY, reason="WEIR_TEST_CUPY does not name CuPy's folder")


def with_cupy(code, **variables):
    start = """
        import cupy, weir, weir.cupy
        from harness import GIB, MIB, driver
        weir.cupy.install()
        sim = driver()
        def empty(size): return cupy.empty(size, dtype="uint8")
    """
    end = "assert sim.sim_first_violation() == b'', sim.sim_first_violation()"
    python(
        "\n".join(map(textwrap.dedent, (start, code, end))),
        PYTHONPATH=os.pathsep.join([CUPY, os.environ["PYTHONPATH"]]),
        LD_LIBRARY_PATH=os.pathsep.join(map(str, Path(CUPY).glob("nvidia/*/lib"))),
        **variables,
    )


def test_memory_that_pytorch_freed_serves_cupy_with_no_growth():
    with_cupy("""
        import torch, weir.torch
        weir.torch.install()
        tensor = torch.empty(512 * MIB, dtype=torch.uint8, device="cuda")
        address, reserved = tensor.data_ptr(), weir.memory_reserved(0)
        del tensor
        array = empty(512 * MIB)
        assert array.data.ptr == address
        assert torch.cuda.memory_allocated() == 512 * MIB
        del array
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True):
            array = empty(512 * MIB)
        assert weir.max_memory_reserved(0) == reserved
        assert cupy.get_default_memory_pool().used_bytes() == 512 * MIB
    """)


def test_a_block_belongs_to_the_current_stream_and_keeps_it_alive():
    with_cupy("""
        with cupy.cuda.Stream(non_blocking=True) as stream:
            array, handle = empty(8 * MIB), stream.ptr
        del stream
        sim.sim_busy(0, handle)
        sim.sim_write(0, handle, array.data.ptr, 8 * MIB)
        del array
        other = empty(8 * MIB)
        sim.sim_write(0, None, other.data.ptr, 8 * MIB)
    """)


def test_a_block_is_on_the_current_device():
    with_cupy("""
        with cupy.cuda.Device(1):
            array = empty(MIB)
            assert empty(0).size == 0
        assert (array.device.id, weir.memory_allocated(0), weir.memory_allocated(1)) == (1, 0, MIB)
    """)


def test_out_of_memory_is_cupys_error_with_weirs_explanation():
    with_cupy("""
        import pytest
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="weir: .*cuda:0"):
            empty(100 * GIB)
    """)


def test_memory_taken_in_a_capture_stays_with_the_graph():
    with_cupy("""
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            address = empty(8 * MIB).data.ptr
            graph = stream.end_capture()
            weir.empty_cache(0)
            assert sim.sim_accessible(0, address, 8 * MIB)
            assert empty(8 * MIB).data.ptr != address
    """)


def test_cupy_takes_a_buffer_by_either_protocol():
    with_cupy("""
        for take in (cupy.asarray, cupy.from_dlpack):
            buffer = weir.Buffer((4, 128), "float32")
            array, address = take(buffer), buffer.ptr
            del buffer
            assert (array.data.ptr, array.shape, array.dtype) == (address, (4, 128), "float32")
            assert weir.memory_allocated(0) == 2048
            del array
            assert weir.memory_allocated(0) == 0
    """)


def test_the_example_in_the_manual_runs():
    page = (Path(__file__).parents[3] / "docs" / "adoption.md").read_text()
    example = re.search(r"```python\n(import cupy.*?)```", page, re.DOTALL)[1]
    with_cupy(example + "assert tensor.data_ptr() == array.data.ptr == buffer.ptr")


def test_the_default_pool_counts_cupys_own_arrays_and_empties_the_cache():
    with_cupy("""
        pool, other = cupy.get_default_memory_pool(), weir.Buffer((40 * MIB,), "uint8")
        assert isinstance(pool, cupy.cuda.MemoryPool)
        small, large = empty(1000), empty(100 * MIB)
        assert pool.used_bytes() == 1024 + 100 * MIB <= pool.total_bytes()
        with cupy.cuda.Device(1):
            assert pool.used_bytes() == pool.total_bytes() == 0
        del small, large
        assert pool.used_bytes() == 0 and pool.free_bytes() >= 100 * MIB and pool.n_free_blocks()
        pool.free_all_blocks()
        assert pool.total_bytes() == pool.n_free_blocks() == 0
        assert weir.memory_reserved(0) == other.nbytes
    """)


@pytest.mark.parametrize(
    "setting",
    [
        "pool.set_limit(8 * GIB)",
        "pool.set_limit(fraction=0.1)",
        "os.environ['CUPY_GPU_MEMORY_LIMIT'] = '10%'",
        "os.environ['CUPY_GPU_MEMORY_LIMIT'] = str(8 * GIB)",
    ],
)
def test_a_limit_holds_for_cupy_alone_and_bounds_its_cache(setting):
    with_cupy(f"""
        import os, pytest
        pool, other = cupy.get_default_memory_pool(), weir.Buffer((20 * GIB,), "uint8")
        {setting}
        assert pool.get_limit() == 8 * GIB
        arrays = [empty(GIB) for _ in range(8)]
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 8,589,934,592"):
            empty(1)
        del arrays
        arrays = [empty(MIB) for _ in range(1024)]
        assert weir.memory_reserved(0) <= 28 * GIB and pool.total_bytes() <= 8 * GIB
        pool.set_limit(0)
        empty(20 * GIB)
    """)


def test_arrays_in_reference_cycles_are_collected_before_an_error():
    with_cupy("""
        import gc
        gc.disable()
        for limit in (0, 60 * GIB):
            cupy.get_default_memory_pool().set_limit(limit)
            for _ in range(3):
                cycle = [empty(50 * GIB)]
                cycle.append(cycle)
                del cycle
    """)


@pytest.mark.parametrize("peers", ["true", "false"])
def test_arrays_pass_between_two_gpus(peers):
    code = f"""
        import ctypes
        source = cupy.asarray(bytearray(b"across"), dtype="uint8")
        if {peers == "true"}:
            active = ctypes.c_int(1)
            sim.cuDevicePrimaryCtxGetState(1, ctypes.byref(ctypes.c_uint()), ctypes.byref(active))
            assert not active.value and sim.sim_accessible(1, source.data.ptr, source.nbytes)
        with cupy.cuda.Device(1):
            copy = empty(source.size)
            copy.data.copy_from_device_async(source.data, source.nbytes)
            assert bytes(copy.get()) == b"across"
    """
    with_cupy(code, WEIR_SIM=f"devices:2,real_memory:true,peers:{peers}")


def test_pinned_memory_comes_from_weir_and_outlasts_its_copy():
    with_cupy("""
        import cupyx, numpy
        pool = cupy.get_default_pinned_memory_pool()
        staging = cupyx.empty_pinned(129 * MIB, "uint8")
        assert weir.memory_reserved("pinned") == 130 * MIB
        staging[-1] = 1
        del staging
        assert pool.n_free_blocks()
        pool.free_all_blocks()
        assert weir.memory_reserved("pinned") == pool.n_free_blocks() == 0

        with cupy.cuda.Stream(non_blocking=True) as stream:
            sim.sim_busy(0, stream.ptr)
            cupy.asarray(numpy.zeros(MIB, "uint8"))
            assert weir.memory_allocated("pinned") == MIB
    """)
