"""Sums of squares of many lengths, on pyopencl arrays whose memory comes from weir."""

import numpy as np
import pyopencl as cl
import pyopencl.array

import weir.pyopencl

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
allocator = weir.pyopencl.Allocator(queue)  # in place of cl.tools.MemoryPool(...)

for length in range(1_000_000, 0, -100_000):
    numbers = cl.array.arange(queue, length, dtype=np.int64, allocator=allocator)
    print(length, cl.array.sum(numbers * numbers).get())

print(weir.memory_summary(allocator.device))
