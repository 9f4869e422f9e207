"""Compiles a C++ shim against the installed PyTorch, once, and loads it."""

import ctypes
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from weir._library import LIBRARY, PREFIX, Error
from weir.torch._headers import cuda_includes, torch_include

_SOURCES = PREFIX / "src"
_SHIMS = _SOURCES / "shims" / "torch"
_FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-shared", "-fvisibility=hidden")
_NEWEST_TESTED = "2.16"


class Target(NamedTuple):
    """One of PyTorch's allocator interfaces."""

    name: str
    sources: Path
    libraries: tuple[str, ...]  # of PyTorch's, beginning with the one that has the interface


CUDA = Target("shim", _SHIMS / "cuda", ("c10_cuda", "c10", "torch_cpu"))
CPU = Target("cpu-shim", _SHIMS / "cpu", ("c10",))


def load_shim(torch: ModuleType, target: Target = CUDA) -> ctypes.CDLL:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    name = f"{target.name}-{torch.__version__}-{_fingerprint(torch, target)}.so"
    shim = home / "weir" / "torch" / name
    if not shim.exists():
        try:
            shim.parent.mkdir(parents=True, exist_ok=True)
            # Of the processes that torchrun starts together, one compiles and the rest wait.
            with shim.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not shim.exists():
                    _compile_shim(torch, target, shim)
        except OSError as error:
            raise Error(
                f"cannot keep the compiled shim in {shim.parent} ({error}): "
                "set XDG_CACHE_HOME to a folder that can be written"
            ) from error
    try:
        return ctypes.CDLL(str(shim))
    except OSError as error:
        raise Error(f"cannot load the shim ({error}): delete {shim} to compile it again") from error


def compile_command(torch: ModuleType, output: Path, target: Target = CUDA) -> list[str]:
    """Builds a library on PyTorch's allocator interface from the C++ on standard input."""
    includes = [torch_include(torch)]
    if target is CUDA:
        includes += cuda_includes(torch.version.cuda)
    return [
        *_compiler(),
        *_FLAGS,
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        *(f"-I{folder}" for folder in (_SOURCES, PREFIX / "include")),
        *(f"-isystem{folder}" for folder in includes),
        *("-x", "c++", "-", "-x", "none", "-o", str(output), str(LIBRARY)),
        f"-L{Path(torch.__path__[0]) / 'lib'}",
        *(f"-l{library}" for library in target.libraries),
    ]


def _fingerprint(torch: ModuleType, target: Target) -> str:
    """Covers all that the shim depends on, and no path, so that a cache can be copied."""
    digest = hashlib.sha256(repr((_FLAGS, os.uname().machine, torch.version.git_version)).encode())
    library = Path(torch.__path__[0]) / "lib" / f"lib{target.libraries[0]}.so"
    headers = [*_SHIMS.glob("common/*"), *PREFIX.glob("include/weir/*.h")]
    for file in (library, *sorted([*target.sources.iterdir(), *headers])):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names {chosen[0]}, which was not found" if chosen else "none was found"
    raise Error(
        f"weir needs a C++20 compiler to build its PyTorch shim, and {missing}. "
        "Install one (apt-get install g++, or conda install cxx-compiler), or set CXX"
    )


def _compile_shim(torch: ModuleType, target: Target, shim: Path) -> None:
    partial = shim.with_suffix(f".{os.getpid()}.partial")
    command = compile_command(torch, partial, target)
    # One unit, because most of the time goes on PyTorch's headers.
    sources = sorted(target.sources.glob("*.cc"))
    unit = "".join(f'#include "{file.relative_to(_SOURCES)}"\n' for file in sources)
    _progress(f"weir: compiling its shim for PyTorch {torch.__version__}, once ... ")
    start = time.monotonic()
    try:
        done = subprocess.run(command, input=unit.encode(), capture_output=True, check=False)
        if done.returncode != 0:
            _progress("failed\n")
            raise _compile_error(torch, shim.with_suffix(".log"), command, done.stderr)
        partial.replace(shim)
    finally:
        partial.unlink(missing_ok=True)
    _progress(f"done in {time.monotonic() - start:.0f} s\n")


def _compile_error(torch: ModuleType, log: Path, command: list[str], output: bytes) -> Error:
    log.write_bytes(os.fsencode(shlex.join(command)) + b"\n" + output)
    lines = output.decode(errors="replace").splitlines()
    first = next((line for line in lines if "error" in line), lines[0] if lines else "no output")
    return Error(
        f"the shim does not compile against PyTorch {torch.__version__} with {command[0]}. It "
        f"needs C++20, and is tested up to PyTorch {_NEWEST_TESTED}.\n  {first}\nSee {log}"
    )


def _progress(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
