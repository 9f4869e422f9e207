"""Tests and measures weir on this machine's first GPU. CUDA_VISIBLE_DEVICES chooses another."""

import argparse
import os
import platform
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("weir: the GPU kit needs Python 3.10 or later")

from children import ChildError, Launcher, OutOfTime
from parts import PARTS, PREFIX, PROBE, Kit, Part
from results import Report, Result

HERE = Path(__file__).resolve().parent
# Each would change what is being compared.
IGNORED_VARIABLES = (
    *("WEIR_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"),
    *("PYTORCH_NO_CUDA_MEMORY_CACHING", "CUDA_LAUNCH_BLOCKING", "PYTHONSAFEPATH"),
)
CACHE_VARIABLES = (
    *("TMPDIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"),
)
LAST_PARTS_SHARE = 0.1  # of the time, kept for the parts that disturb, since they come last


def stage(folder: Path) -> Launcher:
    """Copies the kit, which may be read-only and may have lost its exec bits."""
    if not (HERE / "manifest.txt").exists():
        raise ChildError("this is not a built kit: make one with tools/gpu-kit DIR")
    for name in (HERE / "manifest.txt").read_text().splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(HERE / name, folder / name)
    for program in (folder / PREFIX / "bin").iterdir():
        program.chmod(0o700)
    environment = {key: value for key, value in os.environ.items() if key not in IGNORED_VARIABLES}
    for key in CACHE_VARIABLES:
        environment[key] = tempfile.mkdtemp(dir=folder)
    return Launcher(folder, environment)


def describe_machine(launcher: Launcher) -> dict[str, Any]:
    try:
        device = launcher.run(PROBE, "device").answer()
    except PermissionError as error:
        raise ChildError(f"cannot run programs in {launcher.folder}: set TMPDIR") from error
    except ChildError as error:
        raise ChildError(f"cannot ask about the GPU: {error}") from error
    if device["outcome"] != "measured":
        raise ChildError(f"there is no GPU to test: {device['detail']}")
    return {
        "weir": (launcher.folder / "version.txt").read_text().strip(),
        "gpu": device["detail"],
        "simulated": device["detail"] == "Simulated GPU",
        **device["figures"],
        "linux": platform.release().partition("-")[0],
        "wsl": "microsoft" in platform.release().lower(),
        "libc": " ".join(platform.libc_ver()),
        "python": platform.python_version(),
        "cpus": os.cpu_count(),
    }


def results_of(part: Part, kit: Kit, deadline: float) -> Iterator[Result]:
    left = deadline - time.monotonic()
    if left <= 0:
        yield Result("", "skipped", "the run's time was used up")
        return
    kit.launcher.deadline = time.monotonic() + min(part.seconds, left)
    said_nothing = True
    try:
        for result in part.run(kit):
            said_nothing = False
            yield result
        if said_nothing:
            yield Result("", "failed", "it reported nothing")
    except ChildError as error:
        if isinstance(error, OutOfTime) and left < part.seconds:
            yield Result("", "skipped", f"the run's time was used up, so {error}")
        else:
            yield Result("", "failed", str(error))
    except Exception as error:  # a mistake in one part must not cost the others
        yield Result("", "failed", f"the kit could not run it or read its answer: {error!r}")


def run_parts(
    parts: Sequence[Part], kit: Kit, report: Report, end: float, shared_gpu: bool
) -> None:
    last_parts_run = not shared_gpu and any(part.disturbs for part in parts)
    deadline = end - last_parts_run * LAST_PARTS_SHARE * (end - time.monotonic())
    for part in parts:
        began = time.monotonic()
        report.begin(part.name, part.about)
        if part.disturbs:
            deadline = end
        if shared_gpu and part.disturbs:
            report.add(Result("", "skipped", "--shared-gpu leaves it out"))
        else:
            for result in results_of(part, kit, deadline):
                report.add(result)
        report.end(time.monotonic() - began)
    report.complete = True


def read_arguments() -> argparse.Namespace:
    listing = "".join(f"\n  {part.name:23}{part.about}" for part in PARTS)
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"parts:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--out", type=Path, default=Path(), metavar="DIR", help="where to write (default: here)")
    add("--shared-gpu", action="store_true", help="neither fill the device nor fault on purpose")
    add("--seconds", type=int, default=450, help="the limit for the whole run (default: 450)")
    add("--brief", action="store_true", help="give the probes few rounds and little memory")
    add("--only", nargs="+", metavar="PART", help="run the parts whose names begin so")
    arguments = parser.parse_args()
    if not 0 < arguments.seconds < 10**6:
        parser.error("--seconds must be from 1 to 999999")
    for start in arguments.only or ():
        if not any(part.name.startswith(start) for part in PARTS):
            parser.error(f"no part's name begins with {start!r}: --help lists them")
    starts = tuple(arguments.only or [""])
    chosen = [part.name for part in PARTS if part.name.startswith(starts)]
    if any(name.startswith(("train-", "speed-")) for name in chosen):
        starts += ("pytorch",)  # which compiles what they load
    arguments.parts = [part for part in PARTS if part.name.startswith(starts)]
    return arguments


def main() -> int:
    arguments = read_arguments()
    end = time.monotonic() + arguments.seconds
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="weir-kit-", ignore_cleanup_errors=True) as folder:
        try:
            launcher = stage(Path(folder))
            launcher.deadline = time.monotonic() + 60
            machine = describe_machine(launcher)
            arguments.out.mkdir(parents=True, exist_ok=True)
            private = (folder, str(HERE), os.path.expanduser("~"), os.getcwd(), sys.prefix)
            report = Report(arguments.out / "weir-gpu-report.json", machine, private)
            for earlier in arguments.out.glob("weir-gpu-report.*"):
                earlier.replace(earlier.with_stem("weir-gpu-report-previous"))
            report.save()
        except (ChildError, OSError) as error:
            print(f"weir: {error}", file=sys.stderr)
            return 2
        print(f"weir {machine['weir']} on {machine['gpu']}")
        kit = Kit(launcher, machine["simulated"], machine["free_bytes"], arguments.brief)
        try:
            run_parts(arguments.parts, kit, report, end, arguments.shared_gpu)
        except KeyboardInterrupt:
            print("weir: interrupted", file=sys.stderr)
        report.save()
    print(f"\nThe file to send is {report.path}, and a summary lies beside it.")
    print(report.conclusion())
    return 1 if report.counts()["failed"] or not report.complete else 0


if __name__ == "__main__":
    sys.exit(main())
