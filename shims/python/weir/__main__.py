"""usage: python -m weir run (SCRIPT | -m MODULE | -c CODE) [ARGUMENT...]

Runs a Python program with PyTorch and CuPy on weir, in it and in the Python processes that it
starts. Under torchrun: torchrun [OPTION...] -m weir run SCRIPT [ARGUMENT...]

Any other command, such as replay, is that of `weir`.
"""

import os
import sys
from pathlib import Path

from weir import _command
from weir._allocator import options
from weir._library import Error


def _interpreter_options() -> list[str]:
    """What came before "-m weir", such as torchrun's -u."""
    *before, module = sys.orig_argv[1 : -len(sys.argv[1:])]
    switch = before.pop() if module == "weir" else module.removesuffix("weir")
    bundled = switch.removesuffix("m")
    return before if bundled == "-" else [*before, bundled]


def _run(program: list[str]) -> None:
    first = program[0] if program else "-"
    if first in ("-h", "--help"):
        print(__doc__, end="")
        return
    if first.startswith("-") and first not in ("-m", "-c"):
        print(__doc__, end="", file=sys.stderr)
        sys.exit(2)
    if sys.flags.ignore_environment or sys.flags.no_site:
        sys.exit("weir: cannot run under python -E, -I or -S: call weir.torch.install() instead")
    try:
        options()  # a mistake in $WEIR_CONF shows now, not in the middle of an import
    except Error as error:
        sys.exit(f"weir: {error}")
    path = (str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    _command.replace_process(sys.executable, [*_interpreter_options(), *program])


if __name__ == "__main__":
    if sys.argv[1:2] == ["run"]:
        _run(sys.argv[2:])
    elif sys.argv[1:] in ([], ["-h"], ["--help"]):
        _run(sys.argv[1:])
    else:
        _command.main()
