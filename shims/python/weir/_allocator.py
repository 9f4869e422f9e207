"""Calls on the default allocator as a whole."""

import ctypes
import os
import re
from typing import Literal

from weir._library import Options, allocator, c_string, lib, pointer_from, text_from

_FORMATS = ("json", "pytorch")
_ALL_PARTS = 7


def version() -> str:
    """The version of the library."""
    return str(lib().weir_version().decode())


def configure(text: str) -> None:
    """Applies "key:value,key:value", in the form of $WEIR_CONF."""
    lib().weir_configure(allocator(), c_string(text, "the option text"))


def options() -> dict[str, str]:
    """The settings in effect."""
    current = Options()
    lib().weir_get_options(allocator(), ctypes.byref(current))
    pairs = re.findall(
        r'(\w+):(?:"([^"]*)"|([^,]*))', text_from(lib().weir_options_format, current)
    )
    return {key: quoted or plain for key, quoted, plain in pairs}


def write_snapshot(
    path: str | os.PathLike[str], format: Literal["json", "pytorch"] = "json"
) -> None:
    """Writes every block, and the history if it is on, for `weir report` or PyTorch's viewer."""
    if format not in _FORMATS:
        raise ValueError(f"format must be one of {_FORMATS}, not {format!r}")
    name = c_string(os.fsencode(path), "the path")
    snapshot = pointer_from(lib().weir_snapshot_take, allocator(), _ALL_PARTS)
    try:
        lib().weir_snapshot_write(snapshot, _FORMATS.index(format), name)
    finally:
        lib().weir_snapshot_destroy(snapshot)
