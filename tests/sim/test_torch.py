"""Real PyTorch, with its own allocator, runs on the simulated driver. Start it with sim/run."""

import ctypes
import os
import unittest

import torch
import torch.multiprocessing

EXPANDABLE = "expandable_segments:True" in os.environ.get("PYTORCH_ALLOC_CONF", "")
DRIVER = ctypes.CDLL("libcuda.so.1")
DRIVER.sim_first_violation.restype = ctypes.c_char_p


def read_shared(inbox, outbox):
    outbox.put(inbox.get().cpu().tolist())


class TorchOnTheSimulator(unittest.TestCase):
    def tearDown(self):
        torch.cuda.synchronize()
        self.assertEqual(DRIVER.sim_first_violation(), b"")

    def test_devices_are_as_configured(self):
        self.assertEqual(torch.cuda.device_count(), 2)
        properties = torch.cuda.get_device_properties(1)
        self.assertEqual(properties.total_memory, 1 << 30)
        self.assertEqual((properties.major, properties.multi_processor_count), (9, 132))

    def test_data_crosses_devices(self):
        values = torch.arange(1000)
        self.assertTrue(torch.equal(values.to("cuda:0").to("cuda:1").cpu(), values))

    def test_a_kernel_is_queued_on_its_stream(self):
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            torch.ones(8, device="cuda") + 1
        self.assertFalse(stream.query())
        stream.synchronize()
        self.assertTrue(stream.query())

    def test_pinned_memory_is_read_late(self):
        pinned = torch.zeros(4).pin_memory()
        copy = pinned.to("cuda", non_blocking=True)
        pinned += 1
        self.assertEqual(copy.cpu().tolist(), [1] * 4)

    def test_a_graph_replays_its_copies(self):
        source = torch.zeros(4).cuda()
        graph = torch.cuda.CUDAGraph()
        # Expandable segments map memory without relaxing the mode, which the simulator bars.
        with torch.cuda.graph(graph, capture_error_mode="relaxed" if EXPANDABLE else "global"):
            result = source.clone()
        source.copy_(torch.arange(4.0))
        graph.replay()
        self.assertEqual(result.cpu().tolist(), [0, 1, 2, 3])

    def test_a_full_device_raises_out_of_memory(self):
        with self.assertRaises(torch.OutOfMemoryError):
            torch.empty(2 << 30, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()

    @unittest.skipIf(EXPANDABLE, "it needs the right to ptrace")
    def test_a_tensor_reaches_another_process(self):
        context = torch.multiprocessing.get_context("spawn")
        inbox, outbox = context.Queue(), context.Queue()
        reader = context.Process(target=read_shared, args=(inbox, outbox))
        reader.start()
        shared = torch.arange(4).cuda()
        inbox.put(shared)
        self.assertEqual(outbox.get(timeout=120), [0, 1, 2, 3])
        reader.join()
        self.assertEqual(reader.exitcode, 0)
