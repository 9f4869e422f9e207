"""What PYTORCH_ALLOC_CONF means under weir."""

import contextlib
import dataclasses
import difflib
import math
import os
import re
from collections.abc import Callable, Iterator

from weir._allocator import chosen_backing
from weir._library import Error

# In PyTorch's order: the first that is set counts.
_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")

_IGNORED = {
    "weir replaces the back end": ("backend",),
    "weir sizes and splits blocks without tuning": (
        "large_segment_size_mb",
        "max_non_split_rounding_mb",
        "max_split_size_mb",
        "roundup_power2_divisions",
    ),
    "weir reclaims only what a request lacks": (
        "garbage_collection_threshold",
        "throw_on_cudamalloc_oom",
    ),
    "weir holds no allocation lock while it takes memory": (
        "release_lock_on_cudamalloc",
        "release_lock_on_hipmalloc",
    ),
    "weir reserves addresses by device, not by stream": (
        "expandable_segments_reserve",
        "expandable_segments_reserve_by_class",
    ),
    "weir has its own rule for reuse in a capture": ("graph_capture_record_stream_reuse",),
}
_REASONS = {key: reason for reason, keys in _IGNORED.items() for key in keys}

# With any of these, pinned host memory stays with PyTorch's own allocator, which reads them.
_PINNED = (
    "pinned_free_catch_all",
    "pinned_max_cached_size_mb",
    "pinned_max_round_threshold_mb",
    "pinned_num_register_threads",
    "pinned_reserve_segment_size_mb",
    "pinned_use_background_threads",
    "pinned_use_cuda_host_register",
    "pinned_use_hip_host_register",
)
_HONOURED = ("expandable_segments", "per_process_memory_fraction", *_PINNED)


class SettingsWarning(UserWarning):
    """Lists the PyTorch allocator settings that have no effect under weir."""


def variables() -> list[str | None]:
    return [os.environ.get(name) for name in _VARIABLES]


@contextlib.contextmanager
def environment_of(text: str) -> Iterator[None]:
    """Meanwhile the environment's settings are `text`."""
    name = _VARIABLES[0]
    before = os.environ.get(name)
    os.environ[name] = text
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _pairs(text: str) -> dict[str, str]:
    pairs = {}
    for item in re.findall(r"(?:\[[^\]]*\]|[^,])+", "".join(text.split())):
        key, _, value = item.partition(":")
        if not key or not value:
            raise Error(f'the PyTorch allocator setting "{item}" is not of the form key:value')
        pairs[key] = value
    return pairs


def _fraction(value: str) -> float:
    try:
        fraction = float(value)
    except ValueError:
        fraction = math.nan
    if not 0 <= fraction <= 1:
        raise Error(f'per_process_memory_fraction must be from 0 to 1, not "{value}"')
    return fraction


def _backing(expandable: str) -> str:
    if expandable not in ("True", "False"):
        raise Error(f'expandable_segments must be True or False, not "{expandable}"')
    return "auto" if expandable == "True" else "plain"


def _why_ignored(key: str, torch_has: Callable[[str], bool]) -> str | None:
    if key in _PINNED and not torch_has(key):
        return "this PyTorch does not have it"
    if key == "expandable_segments":
        return "WEIR_CONF sets the backing" if chosen_backing() else None
    if key in _HONOURED or key in _REASONS:
        return _REASONS.get(key)
    similar = difflib.get_close_matches(key, [*_HONOURED, *_REASONS], n=1)
    return f"unknown; did you mean {similar[0]}?" if similar else "unknown"


@dataclasses.dataclass(frozen=True)
class Settings:
    """PyTorch allocator settings, sorted by whether they still have an effect."""

    text: str
    honoured: dict[str, str]
    """The value of each key."""
    ignored: dict[str, str]
    """The reason for each key, or for a whole variable."""
    backing: str | None
    memory_fraction: float | None

    @property
    def _tunes_pinned(self) -> bool:
        return any(key in _PINNED for key in self.honoured)

    @classmethod
    def from_environment(cls, torch_has: Callable[[str], bool]) -> "Settings":
        names = [name for name in _VARIABLES if name in os.environ]
        settings = cls.parse(os.environ[names[0]] if names else "", torch_has)
        for name in names:
            if os.environ[name] not in (settings.text, ""):
                settings.ignored[name] = f"{names[0]} is set too"
        return settings

    @classmethod
    def parse(cls, text: str, torch_has: Callable[[str], bool] = lambda _: True) -> "Settings":
        honoured, ignored = {}, {}
        for key, value in _pairs(text).items():
            if reason := _why_ignored(key, torch_has):
                ignored[key] = reason
            else:
                honoured[key] = value
        expandable = honoured.get("expandable_segments")
        fraction = honoured.get("per_process_memory_fraction")
        return cls(
            text,
            honoured,
            ignored,
            backing=_backing(expandable) if expandable else None,
            memory_fraction=_fraction(fraction) if fraction else None,
        )
