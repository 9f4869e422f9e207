"""Adds weir's native files to the wheel, as weir/_prefix."""

import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import (  # type: ignore[import-not-found]
    BuildHookInterface,
)


class NativeFiles(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("weir cannot be installed in editable mode: leave out -e")
        self._prefix = tempfile.TemporaryDirectory(prefix="weir-wheel-")
        install = Path(self.root, "packaging", "install")
        subprocess.run([install, "--python", "--isolated", self._prefix.name], check=True)
        build_data["force_include"][self._prefix.name] = "weir/_prefix"
        # ctypes loads the libraries, so they suit any Python, but only this platform.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, *_: object) -> None:
        self._prefix.cleanup()
