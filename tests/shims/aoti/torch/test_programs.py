"""The example and the benchmark. .ci/suites/aoti builds them and the example's model."""

import os
from pathlib import Path

from harness import run


def test_the_example_matches_eager_pytorch_and_leaks_no_handle():
    model = Path(os.environ["WEIR_MODELS"], "example.so")
    eager = model.with_suffix(".txt").read_text().splitlines()
    (wanted,) = (line for line in eager if line.startswith("output:"))
    lines = run("bazel-bin/examples/aoti/run", model).splitlines()
    assert wanted in lines
    assert "live handles: 0" in lines


def test_the_benchmark_runs():
    libraries = os.environ["WEIR_SHIMS"], os.environ["WEIR_LIBTORCH"]
    assert "empty_strided" in run("bazel-bin/bench/aoti/handles", *libraries)
