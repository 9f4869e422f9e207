"""Keeps weir in step with PyTorch's allocator settings, whenever and however they are given."""

import ctypes
import os
import warnings
from types import ModuleType

from weir import _neighbours
from weir._allocator import chosen_backing
from weir._library import Error, c_string
from weir.torch._settings import Settings, SettingsWarning, environment_of, variables

# PyTorch then registers every segment with NCCL, unless it knows that they are virtual.
_NCCL_HOOKS = (
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
    "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
)


def wants_caching() -> bool:
    return os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") == "0"


class Follower:
    def __init__(self, torch: ModuleType, shim: ctypes.CDLL) -> None:
        """Raises `Error` if the environment's settings are bad."""
        self._torch, self._shim = torch, shim
        self._set_in_pytorch = torch._C._accelerator_setAllocatorSettings
        self._initialize_cuda = torch._C._cuda_init
        # As in PyTorch, each of these stays until another value is given.
        self._expandable, self._fraction, self._tunes_pinned = False, 1.0, False
        self._variables: list[str | None] | None = None
        shim.torch_shim_has_setting.restype = ctypes.c_bool
        self.settings = self._read_environment()

    def start(self) -> None:
        """Call it once the shim is installed."""
        self._torch._C._accelerator_setAllocatorSettings = self._on_settings
        self._torch._C._cuda_init = self._on_cuda_init
        self._apply(self.settings, stacklevel=5)

    def _read_environment(self, again: bool = False) -> Settings:
        settings = Settings.from_environment(
            lambda key: self._shim.torch_shim_has_setting(key.encode())
        )
        # PyTorch reads the environment once, and fails on a key it lacks or another's back end.
        text = ",".join(f"{key}:{value}" for key, value in settings.honoured.items())
        if settings.ignored or again:
            try:
                with environment_of(text):
                    self._set_in_pytorch(text)
            except (RuntimeError, ValueError) as error:
                raise Error(f"PyTorch refuses the allocator settings {text}: {error}") from error
        self._variables = variables()
        return settings

    def _settle_environment(self) -> None:
        """As in PyTorch, what counts is the environment at the first use of the settings."""
        if self._variables not in (None, variables()):
            self._forget()
            self._apply(self._read_environment(again=True))
        self._variables = None

    def _forget(self) -> None:
        _neighbours.ask_for_backing(None)
        self._expandable, self._fraction, self._tunes_pinned = False, 1.0, False

    def _on_cuda_init(self) -> None:
        self._settle_environment()
        for name in _NCCL_HOOKS:
            if os.environ.get(name, "").lower() in ("1", "t", "true", "y", "yes"):
                _neighbours.use_plain_backing(f"{name} is set")
        if not wants_caching():
            self._torch._C._cuda_cudaCachingAllocator_enable(False)
        self._initialize_cuda()

    def _on_settings(self, text: str) -> None:
        self._settle_environment()
        self._set_in_pytorch(text)
        self._apply(Settings.parse(text))

    def _apply(self, new: Settings, stacklevel: int = 3) -> None:
        self.settings = new
        if new.backing:
            _neighbours.ask_for_backing(new.backing)
            self._expandable = new.backing != "plain"
        if new.memory_fraction is not None:
            self._fraction = new.memory_fraction
        self._tunes_pinned |= new._tunes_pinned
        chosen = chosen_backing()
        self._shim.torch_shim_apply_settings(
            c_string(new.text, "the settings"),
            ctypes.c_double(self._fraction),
            ctypes.c_bool(self._expandable or chosen == "virtual"),
            ctypes.c_bool(not self._expandable and chosen in (None, "plain")),
            ctypes.c_bool(self._tunes_pinned),
        )
        if new.ignored:
            listed = "; ".join(f"{key} ({reason})" for key, reason in new.ignored.items())
            message = f"weir ignores these PyTorch allocator settings: {listed}"
            warnings.warn(message, SettingsWarning, stacklevel=stacklevel)
