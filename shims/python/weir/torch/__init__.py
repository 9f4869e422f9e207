"""PyTorch on weir: `import weir.torch; weir.torch.install()`, or `install_cpu()`."""

import ctypes
import importlib
import os
import re
import threading
import warnings
from collections.abc import Callable
from types import ModuleType

from weir._allocator import configure, configured
from weir._library import Error, UnsupportedTorchError, allocator, c_string
from weir._stats import empty_cache
from weir.torch._build import CPU, load_shim
from weir.torch._settings import Settings, SettingsWarning, environment_of

__all__ = ["Settings", "SettingsWarning", "install", "install_cpu", "settings"]

_OLDEST = (2, 10)

_lock = threading.Lock()
_settings: Settings | None = None
_serves_cpu = False


def install() -> None:
    """Makes weir PyTorch's CUDA allocator. Call it before PyTorch first uses CUDA.

    The first call for each build of PyTorch compiles a shim. A second call does nothing. Raises
    `weir.Error` if weir cannot take over, and PyTorch then keeps its own allocator.
    """
    torch = _import_torch()
    with _lock:
        if _settings is None:
            _take_over(torch)


def install_cpu() -> None:
    """Serves PyTorch's CPU tensors from the device "host". Those that exist stay where they are.

    The first call for each build of PyTorch compiles a shim. A second call does nothing. Raises
    `weir.Error` if weir cannot take over, and PyTorch then keeps its own allocator.
    """
    global _serves_cpu
    torch = _import_torch()
    with _lock:
        if _serves_cpu:
            return
        _check_release(torch)
        allocator()
        shim = load_shim(torch, CPU)
        shim.torch_cpu_shim_install.restype = ctypes.c_char_p
        if reason := shim.torch_cpu_shim_install():
            raise Error(f"cannot replace PyTorch's CPU allocator: {reason.decode()}")
        # While a child shares the cached pages, the parent must copy each one that it reuses.
        os.register_at_fork(after_in_child=lambda: empty_cache("host"))
        _serves_cpu = True


def settings() -> Settings:
    """What became of the allocator settings that PyTorch was last given."""
    if _settings is None:
        raise Error("weir.torch.install() has not been called")
    return _settings


def _import_torch() -> ModuleType:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise Error(f"cannot import PyTorch: {error}") from error


def _check_release(torch: ModuleType) -> None:
    release = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if release < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise UnsupportedTorchError(
            f"weir needs PyTorch {oldest} or later, and this is {torch.__version__}"
        )


def _check_supported(torch: ModuleType) -> None:
    _check_release(torch)
    if not torch.version.cuda:
        raise UnsupportedTorchError(
            f"weir needs a CUDA build of PyTorch, and {torch.__version__} is not one. "
            "For CPU tensors, call weir.torch.install_cpu()"
        )


def _refusal(reason: str) -> Error:
    return Error(
        f"cannot replace PyTorch's allocator: {reason}. Call weir.torch.install() before anything "
        "uses CUDA, or start the program with `python -m weir run`"
    )


def _show_only_honoured(initial: Settings, set_in_pytorch: Callable[[str], None]) -> None:
    """PyTorch reads the environment once, and fails on a key it lacks or another's back end."""
    text = ",".join(f"{key}:{value}" for key, value in initial.honoured.items())
    if initial.ignored:
        try:
            with environment_of(text):
                set_in_pytorch(text)
        except (RuntimeError, ValueError) as error:
            raise Error(f"PyTorch refuses the allocator settings {text}: {error}") from error


def _take_over(torch: ModuleType) -> None:
    _check_supported(torch)
    if torch.cuda.is_initialized():
        raise _refusal("PyTorch has already initialized CUDA")
    allocator()
    shim = load_shim(torch)
    shim.torch_shim_has_setting.restype = ctypes.c_bool
    initial = Settings.from_environment(lambda key: shim.torch_shim_has_setting(key.encode()))
    set_in_pytorch = torch._C._accelerator_setAllocatorSettings
    _show_only_honoured(initial, set_in_pytorch)

    shim.torch_shim_install.restype = ctypes.c_char_p
    caching = os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") == "0"
    if reason := shim.torch_shim_install(ctypes.c_bool(caching)):
        raise _refusal(reason.decode())
    configure("handoff:" + configured("handoff", "all"))

    # Some programs turn expandable segments off for a while, to share what they allocate then.
    def set_in_both(text: str) -> None:
        set_in_pytorch(text)
        _apply(shim, Settings.parse(text))

    torch._C._accelerator_setAllocatorSettings = set_in_both
    _apply(shim, initial, stacklevel=4)


def _apply(shim: ctypes.CDLL, new: Settings, stacklevel: int = 3) -> None:
    global _settings
    if new.backing:
        configure(f"backing:{new.backing}")
    # As in PyTorch, a fraction stays until another is given, and counts only before CUDA starts.
    fraction = -1.0 if new.memory_fraction is None else new.memory_fraction
    shim.torch_shim_apply_settings(c_string(new.text, "the settings"), ctypes.c_double(fraction))
    _settings = new
    if new.ignored:
        listed = "; ".join(f"{key} ({reason})" for key, reason in new.ignored.items())
        message = f"weir ignores these PyTorch allocator settings: {listed}"
        warnings.warn(message, SettingsWarning, stacklevel=stacklevel)
