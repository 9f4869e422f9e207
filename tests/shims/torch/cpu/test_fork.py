"""Children of a process that is on weir."""

import multiprocessing
import threading

import pytest
import torch
from harness import MIB
from host import filled, is_all, live, status

import weir

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def passes_in_child(function):
    def alone():
        torch.set_num_threads(1)  # as in a DataLoader's worker: OpenMP's threads are gone
        function()

    child = multiprocessing.get_context("fork").Process(target=alone, daemon=True)
    child.start()
    child.join(120)
    return child.exitcode == 0


def test_a_childs_writes_reach_only_shared_tensors():
    private, shared = [filled(1000), filled(8 * MIB)], filled(8 * MIB).share_memory_()

    def overwrite():
        for tensor in (*private, shared):
            assert is_all(tensor, 1)
            tensor.fill_(7)

    assert passes_in_child(overwrite)
    assert all(is_all(tensor, 1) for tensor in private) and is_all(shared, 7)


def test_a_child_lets_go_of_its_parents_cache():
    filled(128 * MIB)
    resident = status("RssAnon")

    def check():
        assert status("RssAnon") < resident - 120 * MIB

    assert passes_in_child(check)
    assert weir.memory_reserved("host") >= 128 * MIB


def test_forking_while_other_threads_allocate():
    stop = threading.Event()

    def churn(size):
        while not stop.is_set():
            filled(size)
            weir.empty_cache("host")

    def allocate():
        before = live()
        tensors = [filled(1000, 5), filled(8 * MIB, 5)]
        assert live() > before + 8 * MIB and all(is_all(tensor, 5) for tensor in tensors)

    threads = [threading.Thread(target=churn, args=(size,)) for size in (1000, 4 * MIB)]
    for thread in threads:
        thread.start()
    try:
        assert all(passes_in_child(allocate) for _ in range(30))
    finally:
        stop.set()
        for thread in threads:
            thread.join()
