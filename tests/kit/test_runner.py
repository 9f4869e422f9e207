"""Time limits, verdicts and privacy, with small programs in place of the real parts."""

import json
import os
import select
import sys
import time

import pytest
import train
from children import Finished, Launcher
from parts import Kit, Part, judge_losses, relay, replay, selftest
from results import Report, scrub
from run import results_of, run_parts

HANGS = """
import os, signal
pipe = open("pipe", "w")
if os.fork():
    print('{"name": "before the hang", "outcome": "passed"}', flush=True)
signal.pause()
"""


def script(code):
    return lambda kit: relay(kit.launcher.run(sys.executable, "-c", code))


@pytest.fixture
def kit(tmp_path):
    return Kit(Launcher(tmp_path), simulated=False, free_bytes=1 << 30)


def outcomes(part, kit, seconds=1000):
    return [result.outcome for result in results_of(part, kit, time.monotonic() + seconds)]


def test_a_hang_keeps_its_results_and_leaves_no_process(kit, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    pipe = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert outcomes(Part("hang", "", 4, script(HANGS)), kit) == ["passed", "failed"]
    # The pipe ends only when the grandchild is gone too.
    assert select.select([pipe], [], [], 60)[0] and os.read(pipe, 1) == b""


def test_the_whole_runs_limit_skips_rather_than_fails(kit, tmp_path):
    hang = Part("hang", "", 1000, script("import signal; signal.pause()"))
    report = Report(tmp_path / "report.json", {"simulated": False}, [])
    run_parts([hang, hang], kit, report, time.monotonic() + 0.2, shared_gpu=False)
    assert report.counts() == {"passed": 0, "failed": 0, "skipped": 2, "measured": 0}


@pytest.mark.parametrize(
    "code", ["pass", "import os; os.abort()", """print('{"name": "", "outcome": "fine"}')"""]
)
def test_silence_a_crash_and_nonsense_all_fail(kit, code):
    assert outcomes(Part("bad", "", 1000, script(code)), kit) == ["failed"]


def test_answers_are_found_among_other_output():
    output = 'a warning {"x": 0}\n{"a":\n{"b": 1}}\n{broken\n{"c": 2}\n{"cut'
    assert Finished(0, output, "").objects() == [{"a": {"b": 1}}, {"c": 2}]


@pytest.mark.parametrize(
    ("status", "checked", "bad", "expected"),
    [
        (0, 9, 0, ["passed", "passed"]),
        (1, 9, 2, ["passed", "failed"]),
        (0, 0, 0, ["passed", "failed"]),
        (1, 9, 0, ["passed", "passed", "failed"]),
    ],
)
def test_a_replay_on_a_gpu_is_judged_by_its_words(kit, status, checked, bad, expected):
    def answer(*command):
        if "sim" in command:
            return Finished(0, json.dumps({"peak_reserved": 2 << 30}), "")
        assert command[-3:] == ("--scale-down", "4", "--check")
        found = {"completed": True, "checked_words": checked, "bad_words": bad}
        return Finished(status, json.dumps(found), "")

    kit.launcher.run = answer
    assert outcomes(Part("replay", "", 1000, lambda kit: replay("a", kit)), kit) == expected


def test_a_selftest_that_hangs_keeps_what_it_printed(kit):
    entry = '{"section":"checks","name":"reuse","outcome":"passed","detail":""}'
    output = f'{{"device":"cuda:0","results":[{entry},{entry},{entry[:20]}'
    kit.launcher.run = lambda *_: Finished(None, output, "")
    assert outcomes(Part("selftest", "", 10, selftest), kit) == ["passed", "passed", "failed"]


def test_paths_and_names_are_scrubbed():
    text = (
        'ann@node-7: "/home/Ann Lee/env/lib/a.py", -I/srv/team/include /home/Ann Lee planned 1/2/3'
    )
    assert scrub(text, ["/home/Ann Lee", "/"], ["ann", "node-7"]) == (
        '<private>@<private>: ".../a.py", -I.../include /... planned 1/2/3'
    )


def test_training_on_the_cpu_learns_repeats_and_shows_damage():
    train.torch.set_num_threads(1)
    shape = train.Shape(words=32, width=16, heads=2, batch=8, longest=32, steps=40)
    first, second = (train.train(shape, "cpu", compiled=False) for _ in range(2))
    assert float.fromhex(first["losses"][-1]) < 0.9 * float.fromhex(first["losses"][0])

    def verdict(ours, theirs=first, again=second):
        return judge_losses(ours, theirs, lambda: again)[0]

    damaged = first | {"losses": [first["damaged_loss"], *first["losses"][1:]]}
    diverged = first | {"losses": ["nan"]}
    assert verdict(second) == "passed"
    assert verdict(damaged) == "failed"
    assert verdict(first | {"weights": "other"}) == "failed"
    assert verdict(first | {"damaged_loss": first["losses"][0]}) == "failed"
    assert verdict(damaged, again=damaged) == "skipped"
    assert verdict(diverged, theirs=diverged) == "skipped"
