"""Compiles small models with AOTInductor, for the CPU and so that they need no libtorch.

usage: export_models.py OUT_DIR

For each model that OUT_DIR lacks, this writes NAME.so and NAME.case. The case file holds inputs
and eager outputs for several consecutive runs. Its integers are native int64:
    runs, then for each run: input count, output count, the inputs, the outputs
    tensor: dtype, ndim, storage offset, sizes, strides, byte count, the storage's bytes
"""

import copy
import shutil
import struct
import sys
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim
from torch.nn.functional import gelu

DTYPE = {torch.int64: 4, torch.float32: 6, torch.bool: 11}

OPTIONS = {
    "aot_inductor.link_libtorch": False,
    "max_autotune": True,  # this and the next turn matmuls into generated code
    "max_autotune_gemm_backends": "CPP",
    "pattern_matcher": False,  # or attention is fused into a libtorch operator
    "cpp.threads": 1,
}


class Block(nn.Module):
    def __init__(self, d=32, heads=4):
        super().__init__()
        self.heads = heads
        self.n1, self.n2 = nn.LayerNorm(d), nn.LayerNorm(d)
        self.qkv, self.proj = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.up, self.down = nn.Linear(d, 4 * d), nn.Linear(4 * d, d)

    def forward(self, x):
        b, t, d = x.shape
        q, k, v = self.qkv(self.n1(x)).view(b, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        w = torch.softmax(q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5, -1)
        x = x + self.proj((w @ v).transpose(1, 2).reshape(b, t, d))
        return x + self.down(gelu(self.up(self.n2(x))))


class Cond(nn.Module):
    def forward(self, pred, x):
        return torch.cond(pred, lambda t: t.sin() * 2, lambda t: t.cos() - t.sum(), (x,))


class While(nn.Module):
    def forward(self, n, x):
        return torch.while_loop(
            lambda i, t: i < n,
            lambda i, t: (i + 1, t * 0.5 + t.sum(0)),
            (torch.zeros((), dtype=torch.int64), x),
        )


class KVCache(nn.Module):
    def __init__(self, length=8, d=16):
        super().__init__()
        self.register_buffer("k", torch.zeros(length, d))
        self.register_buffer("v", torch.zeros(length, d))

    def forward(self, pos, x):
        self.k.index_copy_(0, pos, x.tanh())
        self.v.index_copy_(0, pos, x * 2)
        return (torch.softmax((self.k * x).sum(1, keepdim=True), 0) * self.v).sum(0)


class Strided(nn.Module):
    def forward(self, x):
        y = x * 2 + 1
        return y.sum(1), y[1:, ::2], y


class Aliases(nn.Module):
    """Returns an input, a weight, one tensor twice, a zero-size and a 0-dim tensor."""

    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(3, 4))

    def forward(self, x):
        y = x + self.w
        return x, self.w, y, y, x.new_zeros(0, 4), y.sum()


class SliceOfSlice(nn.Module):
    """Returns a view of an input whose own storage offset is not zero."""

    def forward(self, x):
        return x[1:, 2:], x + 1


class Item(nn.Module):
    """The output size depends on an input's value and may be zero."""

    def forward(self, n, x):
        k = n.item()
        torch._check(k >= 0)
        return x.new_ones(k, 4) * x


def models():
    """Each name's maker of a module, the inputs of its runs, and its dynamic shapes."""
    r, t = torch.randn, torch.tensor
    return {
        "mlp": lambda: (
            nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 16)),
            [(r(b, 32),) for b in (8, 2, 33, 200, 8)],
            ({0: Dim("b", max=256)},),
        ),
        "block": lambda: (Block(), [(r(2, 16, 32),) for _ in range(3)], None),
        "cond": lambda: (Cond(), [(t(p), r(4, 8)) for p in (True, False, True)], None),
        "while": lambda: (While(), [(t(n), r(4, 8)) for n in (3, 0, 1, 5)], None),
        "kvcache": lambda: (KVCache(), [(t([p]), r(1, 16)) for p in range(5)], None),
        "strided": lambda: (Strided(), [(r(12, 10)[2:, 1:7].t(),) for _ in range(2)], None),
        "subview": lambda: (SliceOfSlice(), [(r(8, 8)[2:],) for _ in range(2)], None),
        "item": lambda: (Item(), [(t(n), r(4)) for n in (3, 0, 50)], None),
        "kvcache_planned": lambda: (KVCache(), [(t([p]), r(1, 16)) for p in range(5)], None),
        "aliases": lambda: (Aliases(), [(r(3, 4),) for _ in range(2)], None),
    }


def pack(t):
    raw = bytes(t.untyped_storage().tolist())
    head = [DTYPE[t.dtype], t.dim(), t.storage_offset(), *t.shape, *t.stride(), len(raw)]
    return struct.pack(f"{len(head)}q", *head) + raw


def write_case(path, model, runs):
    with path.open("wb") as f:
        f.write(struct.pack("q", len(runs)))
        for args in runs:
            ins = [pack(a) for a in args]
            outs = model(*args)
            outs = [outs] if isinstance(outs, torch.Tensor) else list(outs)
            f.write(struct.pack("2q", len(ins), len(outs)))
            f.writelines(ins + [pack(o.detach()) for o in outs])


def main(out):
    out.mkdir(parents=True, exist_ok=True)
    for name, make in models().items():
        library = out / f"{name}.so"
        if library.exists():
            continue
        torch.manual_seed(0)
        model, runs, dynamic = make()
        options = {**OPTIONS, "memory_planning": name.endswith("_planned")}
        with torch.no_grad():
            write_case(out / f"{name}.case", copy.deepcopy(model.eval()), runs)
            program = torch.export.export(model, runs[0], dynamic_shapes=dynamic)
            compiled = torch._inductor.aot_compile(program.module(), runs[0], options=options)
        # An interrupted copy must not pass for a model.
        Path(shutil.copy(compiled, out / "partial")).rename(library)
        print(f"compiled {name}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
