"""Compiles what depends on this machine's PyTorch: weir's shim, and the adapters for the timer."""

import importlib
import json
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path
from types import ModuleType

from results import Result

from weir._library import LIBRARY, Error
from weir.torch import _check_supported, install
from weir.torch._build import compile_command


def build_shim() -> None:
    install()
    Path("pytorch_is_ready").touch()


def build_peer(torch: ModuleType, name: str) -> None:
    # Linked with libweir, a peer would borrow from it the hooks that it lacks.
    command = compile_command(torch, Path(f"peer_{name}.so"))
    command.remove(str(LIBRARY))
    loaded = (
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    )
    runtime = next(file for file in loaded if f"/libcudart.so.{torch.version.cuda[:2]}" in file)
    command += [runtime, "-fvisibility=default", "-Wl,-Bsymbolic,--disable-new-dtags"]
    command += [f"-Wl,-rpath,{at}" for at in (Path(runtime).parent, f"{torch.__path__[0]}/lib")]
    source = Path(f"peers/{name}.cc").read_text()
    done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Error("\n".join([line for line in done.stderr.splitlines() if "error" in line][:5]))


def timed(name: str, if_it_fails: str, build: Callable[[], None]) -> Result:
    start = time.monotonic()
    try:
        build()
    except Exception as error:
        return Result(name, if_it_fails, f"it was not built: {error}")
    return Result(name, "measured", "compiled", {"seconds": time.monotonic() - start})


def show(result: Result) -> None:
    print(json.dumps(asdict(result)), flush=True)


def main() -> None:
    try:
        torch = importlib.import_module("torch")
        _check_supported(torch)
    except (ImportError, Error) as error:
        show(Result("PyTorch", "skipped", str(error)))
        return
    show(Result("PyTorch", "measured", f"{torch.__version__} for CUDA {torch.version.cuda}"))
    # The adapters use PyTorch's internals, and their failure says nothing about weir.
    jobs = (
        ("weir's shim", "failed", build_shim),
        ("the adapter for PyTorch", "skipped", lambda: build_peer(torch, "torch")),
        ("the adapter for cudaMallocAsync", "skipped", lambda: build_peer(torch, "async")),
    )
    with ThreadPoolExecutor() as pool:
        for future in as_completed([pool.submit(timed, *job) for job in jobs]):
            show(future.result())


if __name__ == "__main__":
    main()
