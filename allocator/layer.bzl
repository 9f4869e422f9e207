"""The rule for a layer of the core."""

load("//tools:defs.bzl", "WARM_PATH_OPTIONS", "c_library")

def layer(name, below = [], deps = [], used_by = []):
    """Builds a folder twice: as NAME, and with assertions on as NAME_checked, for tests.

    Args:
      name: The folder's name.
      below: The layers that it uses.
      deps: Its other dependencies.
      used_by: The layers that may use it, and any other packages that may.
    """
    users = [user if user.startswith("//") else "//allocator/" + user for user in used_by]
    for suffix, options in (("", []), ("_checked", ["-UNDEBUG"])):
        c_library(
            name = name + suffix,
            testonly = bool(suffix),
            srcs = native.glob(["*.c"]),
            hdrs = native.glob(["*.h"]),
            copts = WARM_PATH_OPTIONS + options,
            linkopts = ["-pthread"],
            visibility = [user + ":__pkg__" for user in users] + ["//tests/allocator:__subpackages__"],
            deps = ["//allocator/base", "//include:headers"] + deps +
                   ["//allocator/%s:%s%s" % (lower, lower, suffix) for lower in below],
            alwayslink = True,
        )
