"""Runs allocators through the C programs of this folder, each in a process of its own."""

import contextlib
import json
import os
import select
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from adapters import ROOT

BUILT = ROOT / "bazel-bin"
PATIENCE = 180  # seconds for one pass or sample
USERS_CONF = "handoff:all"  # what weir's PyTorch adapter sets

# Each cold mode: the simulator's settings, weir's settings, and arguments for the replayer.
COLD_MODES: dict[str, tuple[str, str, list[str]]] = {
    "memory": ("pace:asked", "", []),
    "tight": ("pace:asked", "", ["tight"]),
    "delay": ("pace:lagging,lag:500", "", []),
    "lag": ("pace:told", "", []),
    "bounded": ("pace:told", "stream_wait:bounded", []),
}

# The timer's arguments.
MICROBENCHMARKS = {
    "pair4k": "pairs 1",
    "random1k": f"churn 1000 {16 << 20} 1",
    "random100k": f"churn 100000 {1 << 20} 1",
    "threads2": "threads 2 1",
}
SCALING = {
    "blocks1k": f"churn 1000 {64 << 10} 1",
    "blocks100k": f"churn 100000 {64 << 10} 1",
    "blocks1m": f"churn 1000000 {64 << 10} 1",
    "blocks1k_streams200": f"churn 1000 {64 << 10} 200",
    "pairs_streams1": "pairs 1",
    "pairs_streams200": "pairs 200",
    "devices1": "threads 1 1",
    "devices2": "threads 2 2",
}


@dataclass(frozen=True)
class Allocator:
    name: str
    library: Path
    environment: dict[str, str] = field(default_factory=dict)
    most_blocks: int | None = None  # beyond which it takes minutes


@dataclass
class Run:
    figures: dict[str, float] = field(default_factory=dict)
    failed: bool = False  # it crashed or hung
    said: str = ""


Runs = dict[str, Run]  # by allocator
Table = dict[str, Runs]  # by workload


def weir_environment(conf: str = "") -> dict[str, str]:
    """The settings that PyTorch users get, then the caller's, then those of a mode."""
    return {"WEIR_CONF": ",".join(filter(None, [USERS_CONF, os.environ.get("WEIR_CONF"), conf]))}


class Program:
    """A program that answers in lines. `settings` is for the simulator; None means a real GPU."""

    def __init__(
        self,
        name: str,
        allocator: Allocator,
        arguments: Sequence[str],
        settings: str | None,
        conf: str = "",
    ) -> None:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTORCH_")}
        environment |= allocator.environment | weir_environment(conf)
        command: list[str | Path] = [BUILT / "bench" / name, allocator.library, *arguments]
        if settings is not None:
            command.insert(0, ROOT / "sim/run")
            # The peers rely on cudaFree to wait, as it does in practice. weir may not.
            relies = allocator.name != "weir"
            environment["WEIR_SIM"] = f"{settings},free_synchronizes:{relies:d}"
        self.run = Run()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, bufsize=0, env=environment
        )

    def answer(self, ask: bool = False) -> bytes | None:
        """The next line, or None once the program has failed."""
        assert self._process.stdin and self._process.stdout
        if self.run.failed:
            return None
        if ask:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(b"\n")
        if not select.select([self._process.stdout], [], [], PATIENCE)[0]:
            self.run = Run(failed=True, said=f"no answer in {PATIENCE} s")
        elif line := self._process.stdout.readline():
            return bytes(line)
        else:
            self.run = Run(failed=True, said=f"it ended with {self._process.wait()}")
        return None

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        self.run.said = "; ".join(filter(None, [self.run.said, *lines[:4]]))
        self._log.close()


def replay(
    allocator: Allocator, trace: Path, arguments: Sequence[str], settings: str, conf: str = ""
) -> Run:
    program = Program("replay", allocator, [str(trace), *arguments], settings, conf)
    with contextlib.closing(program):
        if line := program.answer():
            program.run.figures = json.loads(line)
    return program.run


def cold_run(allocator: Allocator, mode: str, trace: Path) -> Run:
    settings, conf, arguments = COLD_MODES[mode]
    return replay(allocator, trace, arguments, settings, conf)


def cold(allocators: Sequence[Allocator], mode: str, traces: dict[str, Path]) -> Table:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = {
            label: {each.name: pool.submit(cold_run, each, mode, path) for each in allocators}
            for label, path in traces.items()
        }
    return {label: {name: job.result() for name, job in row.items()} for label, row in jobs.items()}


def timed_together(
    allocators: Sequence[Allocator], workload: list[str], settings: str | None, rounds: int
) -> Runs:
    """Takes samples in turn, so that a busy spell of the machine hits all alike."""
    with contextlib.ExitStack() as stack:
        programs = {
            each.name: stack.enter_context(
                contextlib.closing(Program("timer", each, workload, settings))
            )
            for each in allocators
        }
        warmed = {name: program.answer() for name, program in programs.items()}
        samples = [
            {name: it.answer(ask=True) for name, it in programs.items()} for _ in range(rounds)
        ]
    # The best sample of several threads is the one in which they overlapped least.
    pick = statistics.median if workload[0] == "threads" else min
    for name, program in programs.items():
        if not program.run.failed:
            program.run.figures = json.loads(warmed[name] or "{}")
            program.run.figures["ns"] = pick([float(row[name] or "nan") for row in samples])
    return {name: program.run for name, program in programs.items()}


def timed(allocators: Sequence[Allocator], workload: list[str], on_gpu: bool, rounds: int) -> Runs:
    blocks = int(workload[1]) if workload[0] == "churn" else 0
    able = [each for each in allocators if each.most_blocks is None or blocks <= each.most_blocks]
    if not on_gpu:
        return timed_together(able, workload, "devices:2,unchecked:true", rounds)
    runs: Runs = {}
    for allocator in able:  # one at a time, since each may need most of the GPU
        runs |= timed_together([allocator], workload, None, rounds)
    return runs


def costs(quick: bool) -> Table:
    """The lines of bench/costs.c, which has this tree's weir linked in."""
    command = [str(BUILT / "bench/costs"), *(["--quick"] if quick else [])]
    lines = subprocess.check_output(command, text=True, env=os.environ | weir_environment())
    heading, *rows = map(str.split, lines.splitlines())
    return {
        f"{name}, {unit}": {"weir": Run(dict(zip(heading[2:], map(float, numbers), strict=True)))}
        for name, unit, *numbers in rows
    }
