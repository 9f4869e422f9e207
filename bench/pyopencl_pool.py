"""Replays the traces through weir and pyopencl's MemoryPool, and prints live / held at the peak.

Both get one queue. Sizes are divided by 16, so that neither is ever short of memory.
"""

import csv
import gzip
import statistics
from collections.abc import Callable
from pathlib import Path

import pyopencl as cl
import pyopencl.tools

import weir.pyopencl

SCALE_DOWN = 16


def efficiency(trace: Path, allocate: Callable[[int], object], held: Callable[[], int]) -> float:
    buffers: dict[str, tuple[object, int]] = {}
    live = peak_live = peak_held = 0
    with gzip.open(trace, "rt") as lines:
        for row in csv.DictReader(line for line in lines if not line.startswith("#")):
            if row["op"] == "alloc":
                size = -(-int(row["bytes"]) // SCALE_DOWN)
                buffers[row["id"]] = allocate(size), size
                live += size
                peak_live, peak_held = max(peak_live, live), max(peak_held, held())
            elif row["op"] == "free":
                live -= buffers.pop(row["id"])[1]
    return peak_live / peak_held


def compare(trace: Path) -> tuple[float, float]:
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    theirs = efficiency(trace, pool, lambda: pool.managed_bytes)
    pool.free_held()
    allocator = weir.pyopencl.Allocator(queue)
    device = allocator.device
    ours = efficiency(trace, allocator, lambda: weir.memory_reserved(device))
    weir.empty_cache(device)
    return theirs, ours


def main() -> None:
    traces = sorted((Path(__file__).parent.parent / "traces").glob("*.csv.gz"))
    rows = {trace.name.removesuffix(".csv.gz"): compare(trace) for trace in traces}
    theirs, ours = zip(*rows.values(), strict=True)
    rows["geometric mean"] = statistics.geometric_mean(theirs), statistics.geometric_mean(ours)
    print("| Trace | `MemoryPool` | weir |\n|---|--:|--:|")
    for name, figures in rows.items():
        print(f"| {name} | {figures[0]:.3f} | {figures[1]:.3f} |")


if __name__ == "__main__":
    main()
