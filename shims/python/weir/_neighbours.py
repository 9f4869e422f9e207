"""Other libraries in the process, which expect memory from cudaMalloc."""

import functools
import os
import sys
import warnings
from collections.abc import Sequence

from weir._allocator import chosen_backing, configure, configured

# These pass a tensor's own memory to legacy CUDA IPC, or keep it registered after it is freed.
_NEED_PLAIN = (
    "cufile",
    "kvikio",
    "mooncake",
    "mpi4py",
    "nixl",
    "nixl_cu12",
    "nixl_cu13",
    "uccl",
    "ucp",
    "ucxx",
)


class BackingWarning(UserWarning):
    """weir has changed to plain backing, for the sake of another library."""


class _Backing:
    asked: str | None = None
    """By the program, through PyTorch's settings."""
    is_forced_plain = False


def ask_for_backing(backing: str | None) -> None:
    """None takes back what was asked before."""
    if backing or _Backing.asked:
        configure("backing:" + (backing or ("plain" if _Backing.is_forced_plain else "auto")))
    _Backing.asked = backing


def use_plain_backing(cause: str) -> None:
    """Unless $WEIR_CONF has chosen."""
    if _Backing.asked == "plain" or _Backing.is_forced_plain or chosen_backing():
        return
    _Backing.is_forced_plain = True
    configure("backing:plain")
    warnings.warn(
        f"weir uses plain backing from now on, because {cause}. It packs memory less tightly. "
        "WEIR_CONF=backing:plain does so from the start, and backing:auto keeps virtual memory",
        BackingWarning,
        stacklevel=1,
    )


class _ImportWatch:
    """Looks at submodules only, since programs search for packages that they never import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> None:
        if path is not None and (package := name.partition(".")[0]) in _NEED_PLAIN:
            use_plain_backing(f"{package} expects memory from cudaMalloc")


@functools.cache
def prepare() -> None:
    """For a process whose PyTorch or CuPy is now on weir."""
    # Both reuse a block only on the stream that made it, and programs rely on that.
    configure("handoff:" + configured("handoff", "all"))
    # NCCL would register a graph's buffers, and can hang on one that spans two chunks.
    if chosen_backing() != "plain":
        os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    watch = _ImportWatch()
    sys.meta_path.insert(0, watch)
    for name in list(sys.modules):
        watch.find_spec(name, [] if "." in name else None)
