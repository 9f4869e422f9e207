"""Compiles a small PyTorch module into a library that needs no libtorch.

usage: export.py MODEL.so
"""

import shutil
import sys

import torch
from torch import nn

OPTIONS = {
    "aot_inductor.link_libtorch": False,
    "max_autotune": True,  # this and the next turn matmuls into generated code
    "max_autotune_gemm_backends": "CPP",
    "pattern_matcher": False,  # or attention is fused into a libtorch operator
    "cpp.threads": 1,
}


def main(path: str) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 3)).eval()
    batch = torch.arange(16.0).reshape(2, 8) / 16  # run.c gives the same
    with torch.no_grad():
        program = torch.export.export(model, (batch,))
        compiled = torch._inductor.aot_compile(program.module(), (batch,), options=OPTIONS)
        print("output:", *(f"{value:.3f}" for value in model(batch).flatten().tolist()))
    shutil.copy(str(compiled), path)


if __name__ == "__main__":
    main(sys.argv[1])
