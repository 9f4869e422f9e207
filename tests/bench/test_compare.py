"""bench/compare runs every peer in every mode, counts rightly, and fails an unsafe allocator."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))

import chart  # noqa: E402
import measure  # noqa: E402
import report  # noqa: E402

ALLOCATORS = ["weir", "torch", "torch-expandable", "rmm", "cub"]
MIB = 1 << 20

# A block is freed on one stream, and another then asks for the same size.
HANDOVER = f"op,id,bytes,stream\nalloc,0,{96 * MIB},1\nfree,0,,\nalloc,1,{96 * MIB},2\nfree,1,,\n"


def compare(*arguments, launcher=(), **environment):
    command = [*launcher, ROOT / "bench/compare", "--json", "--rounds=1", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.stdout, done.stderr
    results = {
        mode: {
            label: {name: measure.Run(**run) for name, run in runs.items()}
            for label, runs in table.items()
        }
        for mode, table in json.loads(done.stdout).items()
    }
    return done, results


class Compare(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.folder)
        cls.handover = f"--trace={cls.folder}/handover.csv"
        (cls.folder / "handover.csv").write_text(HANDOVER)
        real = f"--trace={ROOT}/traces/resnet50_train.csv.gz"
        cls.done, cls.results = compare("--simulated", cls.handover, real)

    def figure(self, mode, label, name, figure):
        return self.results[mode][label][name].figures[figure]

    def test_every_allocator_runs_in_every_mode(self):
        self.assertEqual(self.done.returncode, 0, self.done.stderr)
        self.assertEqual(list(self.results), [*measure.COLD_MODES, "speed", "scaling"])
        for mode, table in self.results.items():
            self.assertEqual(list(next(iter(table.values()))), ALLOCATORS)
            for label, runs in table.items():
                for name, run in runs.items():
                    self.assertTrue(run.figures, f"{mode} {label} {name}: {run.said}")

    def test_memory_is_counted_from_outside(self):
        self.assertEqual(self.figure("memory", "handover", "torch", "efficiency"), 0.5)
        self.assertEqual(self.figure("memory", "handover", "cub", "efficiency"), 96 / 128)
        self.assertEqual(self.figure("lag", "handover", "cub", "efficiency"), 96 / 256)
        self.assertAlmostEqual(self.figure("lag", "handover", "torch", "driver_ms"), 2 * 0.2296)
        self.assertGreater(self.figure("tight", "handover", "torch", "host_waits"), 0)

    def test_a_careless_allocator_fails(self):
        build = [ROOT / "bazelw", "build", "//tests/bench:libcareless.so"]
        subprocess.run(build, cwd=ROOT, check=True)
        library = f"--library={ROOT}/bazel-bin/tests/bench/libcareless.so"
        done, results = compare("memory", "--only=weir", library, self.handover)
        self.assertEqual(done.returncode, 1)
        self.assertIn("other work may still use them", done.stderr)
        figures = results["memory"]["handover"]["weir"].figures
        self.assertEqual((figures["violations"], figures["wrong_stats"]), (1, 3))

    def test_a_gpu_adds_the_drivers_allocator(self):
        """The simulator stands in for the GPU, so this shows only that the path runs."""
        arguments = ("speed", "--only=async", self.handover)
        _, results = compare(*arguments, launcher=[ROOT / "sim/run"], WEIR_SIM="unchecked:true")
        self.assertGreater(results["speed"]["handover"]["async"].figures["ns"], 0)

    def test_the_page_and_chart_can_be_refreshed(self):
        page = Path(shutil.copy(ROOT / "docs/performance.md", self.folder))
        report.refresh(page, report.sections(self.results))
        self.assertIn("handover", page.read_text())
        self.assertNotIn("| bert_large_serve", page.read_text())
        figure = chart.draw(self.results)
        figure.savefig(self.folder / "chart.svg")
        marks = [[len(each.get_offsets()) for each in panel.collections] for panel in figure.axes]
        self.assertEqual(marks, [[2] * len(ALLOCATORS)] * 2)  # two traces, in two panels
