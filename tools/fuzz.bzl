"""libFuzzer targets. Run one with `./bazelw run --config=fuzz TARGET -- -max_total_time=60`."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load(":defs.bzl", "CXX_OPTIONS", "C_OPTIONS")

def fuzzer(name, srcs, deps = [], seeds = [], dictionary = None, flags = [], linkopts = []):
    """A fuzzer that .ci/suites/fuzz runs. Ordinary builds compile it, but do not link it.

    Args:
      name: the program.
      srcs: C or C++ that defines LLVMFuzzerTestOneInput.
      deps: what it tests.
      seeds: files to start from.
      dictionary: a file of words, in libFuzzer's format.
      flags: for libFuzzer, in every run.
      linkopts: for the program.
    """
    cc_library(
        name = name + "_entry",
        testonly = True,
        srcs = srcs,
        copts = C_OPTIONS if srcs[0].endswith(".c") else CXX_OPTIONS,
        linkstatic = True,
        deps = deps,
        alwayslink = True,
    )
    args = flags + (["-dict=$(rootpath %s)" % dictionary] if dictionary else [])
    if seeds:
        args.append("-seed_inputs=" + ",".join(["$(rootpath %s)" % seed for seed in seeds]))
    cc_binary(
        name = name,
        testonly = True,
        args = args,
        data = seeds + ([dictionary] if dictionary else []),
        linkopts = ["-fsanitize=fuzzer"] + linkopts,
        tags = ["fuzzer", "manual"],
        deps = [name + "_entry"],
    )
