"""Runs seeded programs over PyTorch's memory calls, and prints what each step could observe.

It leaves out what an allocator may choose: addresses, rounding, and when freed memory is reused.
"""

import gc
import json
import random
import sys
import warnings

import torch
from harness import GIB, MIB, driver
from tensors import can_be_exported, empty, ends, reserved_in, write

STEPS = 150


class Program:
    def __init__(self, seed, streams):
        self.random, self.streams = random.Random(seed), streams
        self.tensors, self.pinned, self.raw, self.pools, self.graphs = [], [], [], [], []

    def size(self):
        return self.random.randrange(2, self.random.choice([600, MIB, 12 * MIB, 90 * MIB]))

    def pick(self, items):
        return self.random.choice(items) if items else None

    def drop(self, items):
        return items.pop(self.random.randrange(len(items))) if items else None

    def keep(self, tensor):
        write(tensor, [self.random.randrange(256)])
        self.tensors.append(tensor)

    # ---- Steps ----

    def do_allocate(self):
        with torch.cuda.stream(self.pick(self.streams)):
            self.keep(empty(self.size()))
            torch.cuda.current_stream().synchronize()

    def do_free(self):
        self.drop(self.tensors)

    def do_use_on_another_stream(self):
        tensor, stream = self.pick(self.tensors), self.pick(self.streams)
        if tensor is not None:
            tensor.record_stream(stream)
            driver().sim_use(0, stream.cuda_stream, tensor.data_ptr() + 1, 1)

    def do_grow_a_storage(self):
        tensor = empty(8)
        write(tensor, [1])
        tensor.untyped_storage().resize_(8 + self.size())
        return ends(tensor)

    def do_raw(self):
        if self.raw and self.random.random() < 0.5:
            return torch.cuda.caching_allocator_delete(self.drop(self.raw))
        return self.raw.append(torch.cuda.caching_allocator_alloc(self.size()))

    def do_pinned(self):
        self.drop(self.pinned)
        for _ in range(2):
            self.pinned.append(torch.empty(self.size(), dtype=torch.uint8, pin_memory=True))
        return self.pinned[-1].is_pinned()

    def do_new_pool(self):
        self.pools.append(torch.cuda.MemPool(no_split=self.random.random() < 0.3))

    def do_allocate_in_pool(self):
        if pool := self.pick(self.pools):
            with torch.cuda.use_mem_pool(pool):
                self.keep(empty(self.size()))
                return pool.use_count(), can_be_exported(self.tensors[-1])
        return None

    def do_end_pool(self):
        self.drop(self.pools)

    def do_capture(self):
        graph, other = torch.cuda.CUDAGraph(), self.pick([None, *self.graphs])
        with torch.cuda.graph(graph, pool=other and other.pool()):
            empty(self.size())
            output = empty(self.size())
        self.keep(output)
        self.graphs.append(graph)
        return can_be_exported(output)

    def do_end_graph(self):
        if graph := self.drop(self.graphs):
            graph.replay()

    def do_empty_cache(self):
        before = [reserved_in(pool.id) for pool in self.pools]
        torch.cuda.empty_cache()
        stats = torch.cuda.memory_stats()
        kept = before == [reserved_in(pool.id) for pool in self.pools]
        return kept, stats["reserved_bytes.all.current"] >= stats["active_bytes.all.current"]

    def do_run_out(self):
        torch.cuda.set_per_process_memory_fraction(self.random.choice([0.5, 1.0]))
        try:
            return empty(self.random.choice([30, 50, 90]) * GIB).nbytes
        except torch.OutOfMemoryError as error:
            return str(error).split(". ")[:2]
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
            torch.cuda.empty_cache()

    def do_reset_peaks(self):
        torch.cuda.reset_peak_memory_stats()

    def do_reset_totals(self):
        torch.cuda.reset_accumulated_memory_stats()

    def do_look(self):
        stats, segments = torch.cuda.memory_stats(), torch.cuda.memory_snapshot()
        places = {pool.id: place for place, pool in enumerate(self.pools)}
        live = sorted(
            (places.get(segment["segment_pool_id"], -1), block["requested_size"])
            for segment in segments
            for block in segment["blocks"]
            if block["state"] == "active_allocated"
        )
        return {
            "contents": [ends(tensor) for tensor in self.tensors],
            "live": live,
            "adds up": [
                sum(segment[part] for segment in segments) == stats[f"{key}.all.current"]
                for part, key in (("total_size", "reserved_bytes"), ("active_size", "active_bytes"))
            ],
            "uses": [pool.use_count() for pool in self.pools],
        }

    def run(self):
        names = [name for name in dir(self) if name.startswith("do_")]
        names += ["do_allocate", "do_free"] * 4 + ["do_allocate_in_pool"] * 2
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.reset_accumulated_memory_stats()
        for name in [*self.random.choices(names, k=STEPS), "do_look"]:
            seen = getattr(self, name)()
            stats = torch.cuda.memory_stats()
            counts = [stats[key] for key in stats if key.startswith(("allocation.", "num_ooms"))]
            print(json.dumps([name, seen, counts]))
        for pointer in self.raw:
            torch.cuda.caching_allocator_delete(pointer)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(torch.cuda.get_allocator_backend())
    streams = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    gc.freeze()
    for seed in sys.argv[1:]:
        Program(int(seed), streams).run()
        gc.collect()
        torch.cuda.empty_cache()
        print(torch.cuda.memory_reserved() <= 2 * MIB, driver().sim_first_violation())
