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
import contests  # noqa: E402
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
        small = ("--quick", "--workload=stream_server", "--seed=2")
        cls.done, cls.results = compare("--simulated", *small, cls.handover, real)

    def figure(self, mode, label, name, figure):
        return self.results[mode][label][name].figures[figure]

    def test_every_allocator_runs_in_every_mode(self):
        self.assertEqual(self.done.returncode, 0, self.done.stderr)
        modes = [*measure.COLD_MODES, "versus", "speed", "scaling", "costs"]
        self.assertEqual(list(self.results), modes)
        entrants = {"versus": list(contests.ENTRANTS), "costs": ["weir"]}
        for mode, table in self.results.items():
            self.assertEqual(list(next(iter(table.values()))), entrants.get(mode, ALLOCATORS))
            for label, runs in table.items():
                for name, run in runs.items():
                    self.assertTrue(run.figures, f"{mode} {label} {name}: {run.said}")

    def test_memory_is_counted_from_outside(self):
        self.assertEqual(self.figure("memory", "handover", "torch", "efficiency"), 0.5)
        self.assertEqual(self.figure("memory", "handover", "cub", "efficiency"), 96 / 128)
        self.assertEqual(self.figure("lag", "handover", "cub", "efficiency"), 96 / 256)
        self.assertAlmostEqual(self.figure("lag", "handover", "torch", "driver_ms"), 2 * 0.2296)
        self.assertGreater(self.figure("tight", "handover", "torch", "host_waits"), 0)

    def test_each_condition_of_a_contest_takes_effect(self):
        def torch(label, figure):
            return self.figure("versus", label, "torch", figure)

        self.assertEqual(torch("handover roomy", "peak_physical"), 192 * MIB)
        self.assertEqual(torch("handover card", "capacity"), 4096 * MIB)
        self.assertEqual(torch("handover trim", "final_physical"), 0)
        trimmed = "resnet50_train trim"
        self.assertLess(0, torch(trimmed, "final_live"))
        self.assertLess(torch(trimmed, "final_physical"), torch(trimmed, "peak_live"))
        self.assertEqual(torch("resnet50_train roomy", "late_ms"), 0)
        self.assertIn("stream_server lag", self.results["versus"])

    def test_each_kind_of_loss_is_listed(self):
        level = self.results["versus"]["handover roomy"]["torch"].figures
        level = level | {"final_physical": 100 * MIB}
        for condition, worse, expected in [
            ("roomy", {"peak_physical": 227 * MIB, "driver_ms": 25, "stream_waits": 100}, None),
            ("roomy", {"peak_physical": 228 * MIB}, "memory"),
            ("card", {"completed": 0}, "fit"),
            ("card", {"driver_ms": 26, "late_ms": 11}, "time, late"),
            ("lag", {"host_waits": 1}, "waits"),
            ("lag", {"stream_waits": 101}, "waits"),
            ("trim", {"final_physical": 173 * MIB}, None),
            ("trim", {"final_physical": 175 * MIB}, "memory"),
            ("trim", {"violations": 1}, "unsafe"),
        ]:
            runs = dict.fromkeys(contests.PEERS, measure.Run(level))
            runs["weir"] = measure.Run(level | worse)
            said = report.verdict({"versus": {f"x {condition}": runs}})
            self.assertIn(f"`x {condition}`: {expected}." if expected else "none of 1", said)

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
        readme = Path(shutil.copy(ROOT / "README.md", self.folder))
        report.refresh(readme, {"figures": report.headline(self.results)})
        self.assertIn("handoff:all", readme.read_text())
        self.assertIn("of 8 contests", readme.read_text())
        figure = chart.draw(self.results)
        figure.savefig(self.folder / "chart.svg")
        marks = [[len(each.get_offsets()) for each in panel.collections] for panel in figure.axes]
        self.assertEqual(marks, [[2] * len(ALLOCATORS)] * 2)  # two traces, in two panels
