"""Installs the peers from their makers' wheels, and gives each the hooks of weir/plugin.h."""

import functools
import hashlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weir"

# From 26.6 on, RMM's pool is inside librmm.so, with a CUDA runtime that needs a real driver.
WHEELS = ("librmm-cu13==26.4.*", "nvidia-cuda-cccl", "nvidia-cuda-crt")


@dataclass(frozen=True)
class Recipe:
    version: str
    flags: tuple[str, ...]
    libraries: tuple[Path, ...]


def provided(script: str, *arguments: str) -> Path:
    command = [str(ROOT / "third_party" / script), *arguments]
    return Path(subprocess.check_output(command, text=True).strip())


def version_of(packages: Path, name: str) -> str:
    return next(packages.glob(f"{name}-*.dist-info")).stem.split("-")[1]


def cub_version(headers: Path) -> str:
    found = re.findall(r"define CUB_VERSION (\d+)", (headers / "cub/version.cuh").read_text())
    number = int(found[0])
    return f"{number // 100000}.{number // 100 % 1000}.{number % 100}"


@functools.cache
def recipes() -> dict[str, Recipe]:
    prefix = provided("provide_torch")
    torch = next(prefix.glob("lib/python*/site-packages"))
    wheels = provided("provide_wheels", f"{prefix}/bin/python", "bench", *WHEELS)
    cuda, extras = torch / "nvidia/cu13", wheels / "nvidia/cu13/include"

    def recipe(version: str, headers: list[Path], libraries: list[Path], *flags: str) -> Recipe:
        folders = [f"-isystem{folder}" for folder in (*headers, cuda / "include", extras)]
        return Recipe(
            version, ("-std=c++20", *folders, *flags), (*libraries, cuda / "lib/libcudart.so.13")
        )

    rmm, logger = wheels / "librmm", wheels / "rapids_logger"
    return {
        "torch": recipe(
            version_of(torch, "torch"),
            [torch / "torch/include"],
            [torch / "torch/lib/libc10_cuda.so", torch / "torch/lib/libc10.so"],
        ),
        "rmm": recipe(
            version_of(wheels, "librmm_cu13"),
            [rmm / "include", rmm / "include/rapids", logger / "include"],
            [rmm / "lib64/librmm.so", logger / "lib64/librapids_logger.so"],
            "-DRMM_LOG_ACTIVE_LEVEL=RAPIDS_LOGGER_LOG_LEVEL_OFF",
        ),
        "cub": recipe(cub_version(extras / "cccl"), [extras / "cccl"], []),
        "async": recipe(version_of(torch, "nvidia_cuda_runtime"), [], []),
    }


def build(name: str) -> Path:
    """The library made from peers/NAME.cc. It is compiled only if something has changed."""
    recipe, source = recipes()[name], ROOT / "bench/peers" / f"{name}.cc"
    command: list[str | Path] = [os.environ.get("CXX", "c++"), "-O2", "-DNDEBUG", "-fPIC"]
    command += ["-shared", "-Wl,-Bsymbolic,--no-as-needed,--disable-new-dtags", "-Wall", "-Wextra"]
    command += [*recipe.flags, f"-I{ROOT}/include", source, *recipe.libraries]
    command += [f"-Wl,-rpath,{library.parent}" for library in recipe.libraries]
    inputs = repr((recipe, command)).replace(str(ROOT), "") + source.read_text()
    library = CACHE / "bench" / f"{name}-{hashlib.sha256(inputs.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        print(f"compiling bench/peers/{source.name}", file=sys.stderr)
        library.parent.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-o", partial], check=True)
        partial.rename(library)
    return library


if __name__ == "__main__":
    print(*recipes()[sys.argv[1]].flags, sep="\n")
