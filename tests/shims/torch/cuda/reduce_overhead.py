"""Runs torch.compile's graph trees, with PyTorch's own checks of the pool turned on."""

import torch
from torch._inductor import config, cudagraph_trees

config.triton.slow_path_cudagraph_asserts = True


# An opaque operator, since the simulated driver cannot load a generated kernel.
@torch.library.custom_op("test::grow", mutates_args=())
def grow(x: torch.Tensor, factor: int) -> torch.Tensor:
    return x.new_empty(x.numel() * factor)


grow.register_fake(lambda x, factor: x.new_empty(x.numel() * factor))

trunk = torch.compile(lambda x: grow(grow(x, 4), 1), mode="reduce-overhead")
left = torch.compile(lambda x: grow(x, 2), mode="reduce-overhead")
right = torch.compile(lambda x: grow(x, 3), mode="reduce-overhead")

batch = torch.empty(1 << 20, device="cuda")
reserved = []
for branch in [left] * 3 + [right] * 3 + [left, right] * 2:
    torch.compiler.cudagraph_mark_step_begin()
    middle = trunk(batch)
    end = branch(middle)
    assert abs(end.data_ptr() - middle.data_ptr()) >= middle.nbytes
    del middle, end
    torch.cuda.empty_cache()
    reserved.append(torch.cuda.memory_reserved())

manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
assert torch.cuda.get_allocator_backend() == "weir"
assert manager.debug_checkpointing_counter > 0
assert [root.num_descendants() for root in manager.get_roots()] == [2]
assert len(set(reserved[-4:])) == 1
