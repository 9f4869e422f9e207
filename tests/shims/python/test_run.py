"""python -m weir run, with a stand-in for CuPy that starts quickly."""

import os
import sys

import pytest
from harness import run

FAKE_CUPY = """
import os, types
seen = os.environ.get("SET_BY_SCRIPT")
allocators = []
cuda = types.SimpleNamespace(set_allocator=allocators.append, set_pinned_memory_allocator=id)
_default_memory_pool = _default_pinned_memory_pool = types.SimpleNamespace()
get_default_memory_pool = lambda: _default_memory_pool
get_default_pinned_memory_pool = lambda: _default_pinned_memory_pool
"""


@pytest.fixture
def weir_run(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "cupy.py").write_text(FAKE_CUPY)
    path = os.pathsep.join([str(tmp_path / "site"), os.environ["PYTHONPATH"]])

    def start(*arguments, before=("-m", "weir"), **options):
        command = (sys.executable, *before, "run", *arguments)
        return run(*command, cwd=tmp_path, PYTHONPATH=path, **options)

    return start


def test_a_script_sees_its_own_name_arguments_and_exit_status(weir_run, tmp_path):
    (tmp_path / "job.py").write_text("import sys; print(__name__, sys.argv); sys.exit(7)")
    assert weir_run("job.py", "-m", "a b", status=7) == "__main__ ['job.py', '-m', 'a b']\n"


def test_a_module_runs_too(weir_run, tmp_path):
    (tmp_path / "job.py").write_text("import cupy; print(len(cupy.allocators))")
    assert weir_run("-m", "job") == "1\n"


def test_a_script_may_set_its_environment_before_the_import(weir_run):
    code = "import os; os.environ['SET_BY_SCRIPT'] = 'yes'; import cupy; print(cupy.seen)"
    assert weir_run("-c", code) == "yes\n"


def test_child_processes_run_on_weir_too(weir_run):
    child = "import cupy; print(len(cupy.allocators))"
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert weir_run("-c", code) == "1\n"


@pytest.mark.parametrize("before", [("-O", "-m", "weir"), ("-Om", "weir"), ("-O", "-mweir")])
def test_interpreter_options_carry_over(weir_run, before):
    assert weir_run("-c", "print(__debug__)", before=before) == "False\n"


def test_the_environments_own_sitecustomize_still_runs(weir_run, tmp_path):
    (tmp_path / "site" / "sitecustomize.py").write_text("MARK = 'own'")
    assert weir_run("-c", "import sitecustomize; print(sitecustomize.MARK)") == "own\n"


@pytest.mark.parametrize("arguments", [(), ("-I", "job.py")])
def test_anything_but_a_program_gets_the_usage(weir_run, arguments):
    assert weir_run(*arguments, status=2).startswith("usage: python -m weir run")


def test_a_mistake_in_weir_conf_stops_the_run(weir_run):
    assert "colour" in weir_run("-c", "pass", status=1, WEIR_CONF="colour:red")


@pytest.mark.parametrize(("conf", "handoff"), [("slack:0", "all"), (" Handoff = owner", "owner")])
def test_an_install_keeps_the_handoff_of_weir_conf(weir_run, conf, handoff):
    code = "import cupy, weir; print(weir.options()['handoff'])"
    assert weir_run("-c", code, WEIR_CONF=conf) == f"{handoff}\n"


def test_a_library_that_needs_plain_backing_gets_it_with_one_warning(weir_run, tmp_path):
    (tmp_path / "site" / "nixl").mkdir()
    for name in ("__init__", "a", "b"):
        (tmp_path / "site" / "nixl" / f"{name}.py").touch()
    code = """if True:
        import cupy, importlib.util, weir
        assert importlib.util.find_spec("nixl") and weir.options()["backing"] == "auto"
        import nixl.a, nixl.b
        print(weir.options()["backing"])
    """
    output = weir_run("-c", code)
    assert output.count("because nixl") == 1 and output.endswith("plain\n")
    assert weir_run("-c", code, WEIR_CONF="backing:auto") == "auto\n"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("version.cuda = None", "CUDA build"),
        ("__version__ = '2.4.0'", "2.10 or later"),
        ("sys.version_info = (3, 9)", "Python 3.10"),
    ],
)
def test_an_unsupported_pytorch_warns_and_the_program_goes_on(weir_run, tmp_path, change, reason):
    fake = "import sys, types; __version__ = '2.12.0'; version = types.SimpleNamespace(cuda='13.0')"
    (tmp_path / "site" / "torch.py").write_text(f"{fake}; {change}")
    output = weir_run("-c", "import torch; print('going on')")
    assert "torch keeps its own allocator" in output and reason in output
    assert output.endswith("going on\n")
