"""Is weir ever worse than PyTorch's allocator? Long runs, small cards, lag and empty_cache."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import measure
import synthetic
from adapters import CACHE, ROOT
from measure import BUILT, Allocator, Run, Runs, Table
from synthetic import GIB, MIB

PEERS = ("torch", "torch-expandable")
ENTRANTS = ("weir", *PEERS)
CARDS = (4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 72)  # GiB
ROOMY = 80  # GiB
RECORDED_CONDITIONS = ("card", "trim")
# What makes a peer's counts, besides the trace, the peer and the settings.
INSTRUMENTS = ("bench/replay", "sim/libcuda.so.1", "sim/libcudart.so.13", "sim/libnvidia-ml.so.1")


def digest(*paths: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def replay(allocator: Allocator, trace: Path, condition: str, gib: int, inputs: str) -> Run:
    """One cold pass. A peer's counts are kept for as long as `inputs` stays the same."""
    settings = f"pace:{'told' if condition == 'lag' else 'asked'},capacity:{gib}G"
    arguments = ["trim"] if condition == "trim" else []
    key = hashlib.sha256(repr((inputs, allocator, settings, arguments)).encode()).hexdigest()
    kept = CACHE / "bench/contests" / f"{key[:24]}.json"
    if kept.exists():
        return Run(json.loads(kept.read_text()))
    run = measure.replay(allocator, trace, arguments, settings)
    if allocator.name in PEERS and not run.failed and not run.figures["violations"]:
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=kept.parent, delete=False) as partial:
            json.dump(run.figures, partial)
        Path(partial.name).replace(kept)
    return run


def hold(
    allocators: Sequence[Allocator], name: str, trace: Path, conditions: Sequence[str]
) -> Table:
    """The contests of one trace: `roomy`, which tells its peak, and then the others."""
    inputs = digest(trace, *(BUILT / each for each in INSTRUMENTS))

    def contest(condition: str, gib: int) -> Runs:
        return {each.name: replay(each, trace, condition, gib, inputs) for each in allocators}

    roomy = contest("roomy", ROOMY)
    live = max((run.figures.get("peak_live", 0) for run in roomy.values()), default=0)
    card = next((gib for gib in CARDS if gib * GIB >= 1.25 * live), CARDS[-1])
    return {f"{name} roomy": roomy} | {
        f"{name} {each}": contest(each, card if each == "card" else ROOMY) for each in conditions
    }


def hold_all(
    allocators: Sequence[Allocator], recorded: dict[str, Path], generated: Sequence[str], seed: int
) -> Table:
    entrants = [each for each in allocators if each.name in ENTRANTS]

    def hold_generated(name: str) -> Table:
        with tempfile.NamedTemporaryFile(suffix=".csv") as trace:
            command = [sys.executable, f"{ROOT}/bench/synthetic.py", name, f"--seed={seed}"]
            subprocess.run(command, stdout=trace, check=True)
            return hold(entrants, name, Path(trace.name), synthetic.WORKLOADS[name].conditions)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [
            pool.submit(hold, entrants, *each, RECORDED_CONDITIONS) for each in recorded.items()
        ]
        jobs += [pool.submit(hold_generated, name) for name in generated]
    return {label: runs for job in jobs for label, runs in job.result().items()}


def losses(label: str, runs: Runs) -> list[str]:
    """What weir loses a contest on. docs/performance.md has the rules."""
    weir = runs["weir"].figures
    if runs["weir"].failed or weir["violations"]:
        return ["unsafe"]
    if any(runs[name].failed for name in PEERS):
        return ["unjudged"]
    fitting = [runs[name].figures for name in PEERS if runs[name].figures["completed"]]
    if not fitting or not weir["completed"]:
        return ["fit"] if fitting else []

    def least(figure: str) -> float:
        return min(peer[figure] for peer in fitting)

    def most(figure: str) -> float:
        return max(peer[figure] for peer in fitting)

    if label.endswith(" trim"):
        hoards = weir["final_physical"] > 1.10 * least("final_physical") + 64 * MIB
        return ["memory"] if hoards else []
    lost = {
        "memory": weir["peak_physical"] > 1.02 * least("peak_physical") + 32 * MIB,
        "time": weir["driver_ms"] > most("driver_ms") + 25,
        "late": weir["late_ms"] > most("late_ms") + 10,
        "waits": weir["host_waits"] > most("host_waits") or weir["stream_waits"] > 100,
    }
    return [name for name in lost if lost[name]]
