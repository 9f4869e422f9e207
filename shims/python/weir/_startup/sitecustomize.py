"""Installs weir right after PyTorch or CuPy is imported. `python -m weir run` puts this folder on
PYTHONPATH. Waiting for the import lets a program set its environment first, as many do.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))


def _execute(spec: ModuleSpec | None) -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


def _install(host: str) -> None:
    # A child may be another Python: an older one, or one that does not have weir installed.
    if sys.version_info < (3, 10):  # noqa: UP036
        warnings.warn(f"{host} keeps its own allocator: weir needs Python 3.10", stacklevel=1)
        return
    if "weir" not in sys.modules:
        _execute(PathFinder.find_spec("weir", [os.path.dirname(os.path.dirname(_HERE))]))
    from weir._library import UnsupportedTorchError

    try:
        importlib.import_module(f"weir.{host}").install()
    except UnsupportedTorchError as error:
        warnings.warn(f"{host} keeps its own allocator: {error}", stacklevel=1)


class _InstallAfterImport:
    def find_spec(self, name: str, *arguments: object) -> ModuleSpec | None:
        if name not in ("torch", "cupy"):
            return None
        finders = (getattr(f, "find_spec", None) for f in sys.meta_path if f is not self)
        spec: ModuleSpec | None = next(
            filter(None, (find(name, *arguments) for find in finders if find)), None
        )
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_install(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _install(name)

            spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _InstallAfterImport())
# This file hides the environment's own sitecustomize, if it has one.
sys.path[:] = [entry for entry in sys.path if entry != _HERE]
_execute(PathFinder.find_spec("sitecustomize"))
