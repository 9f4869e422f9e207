workspace(name = "weir")

# Bazel would download these rule sets, although Bazel 7 has all that weir uses built in.
local_repository(
    name = "rules_cc",
    path = "third_party/offline/rules_cc",
)

local_repository(
    name = "bazel_skylib",
    path = "third_party/offline/bazel_skylib",
)

local_repository(
    name = "rules_python",
    path = "third_party/offline/rules_python",
)

load("//third_party:deps.bzl", "weir_dependencies")

weir_dependencies()
