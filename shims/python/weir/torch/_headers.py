"""Finds the headers that the shim compiles against."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from weir._library import Error

# Where wheels keep CUDA's headers. Triton's comes with PyTorch, and may be the only one with crt/.
_IN_WHEELS = ("nvidia/cu[0-9]*/include", "nvidia/cuda_*/include", "triton/backends/nvidia/include")
_IN_PREFIXES = ("targets/*/include", "include")


def _cuda_folders() -> Iterator[Path]:
    for entry in filter(None, sys.path):
        for pattern in _IN_WHEELS:
            yield from sorted(Path(entry).glob(pattern))
    variables = (os.environ.get(name) for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"))
    toolkit = None if os.environ.get("CUDA_HOME") else "/usr/local/cuda"
    for prefix in filter(None, (sys.prefix, *variables, toolkit)):
        for pattern in _IN_PREFIXES:
            yield from sorted(Path(prefix).glob(pattern))


def _runtime_major(folder: Path) -> int | None:
    header = folder / "cuda_runtime_api.h"
    if not header.is_file() or not (folder / "cuda.h").is_file():
        return None
    found = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header.read_bytes())
    return int(found[1]) // 1000 if found else None


def cuda_includes(cuda_version: str) -> list[Path]:
    """The runtime's headers of the same major version, then a folder with the crt/ they need."""
    major = int(cuda_version.split(".")[0])
    versions = {folder: _runtime_major(folder) for folder in _cuda_folders()}
    runtimes = [folder for folder, version in versions.items() if version == major]
    # What is used of crt/ only defines attributes, so any version of it will do.
    crts = [f for f in (*runtimes, *versions) if (f / "crt" / "host_defines.h").is_file()]
    if runtimes and crts:
        return [runtimes[0], crts[0]]
    seen = "".join(f" {folder} has CUDA {found}." for folder, found in versions.items() if found)
    wheels = (
        f"nvidia-cuda-runtime=={major}.* nvidia-cuda-crt=={major}.*"
        if major >= 13
        else f"nvidia-cuda-runtime-cu{major} nvidia-cuda-nvcc-cu{major}"
    )
    raise Error(
        f"cannot find the CUDA {major} runtime headers, with their crt folder, that this PyTorch "
        f"needs.{seen} Set CUDA_HOME to a CUDA {major} toolkit, or run one of:\n"
        f"  pip install {wheels}\n"
        f"  conda install cuda-cudart-dev={major} cuda-crt={major}"
    )


def torch_include(torch: ModuleType) -> Path:
    package = Path(torch.__path__[0])
    # conda's PyTorch keeps them in the environment's own folder.
    for folder in (package / "include", *(parent / "include" for parent in package.parents[3:4])):
        if (folder / "c10" / "core" / "Allocator.h").is_file():
            return folder
    raise Error(f"the PyTorch in {package} has no C++ headers")
