"""Whole programs, each in a process of its own."""

import sys
from pathlib import Path

import pytest
from harness import MIB, run
from tensors import empty


def weir_run(script, *arguments, **options):
    path = Path(__file__).with_name(script)
    return run(sys.executable, "-m", "weir", "run", path, *arguments, **options)


def test_reduce_overhead_records_branches_from_checkpoints(tmp_path):
    weir_run("reduce_overhead.py", TORCHINDUCTOR_CACHE_DIR=tmp_path)


def test_a_tensor_with_plain_backing_is_shared_with_another_process():
    weir_run("share_tensor.py", WEIR_CONF="backing:plain", WEIR_SIM="real_memory:true")


def test_sharing_virtual_memory_says_how_to_get_plain_backing():
    with pytest.raises(RuntimeError, match="WEIR_CONF=backing:plain"):
        empty(MIB).untyped_storage()._share_cuda_()
