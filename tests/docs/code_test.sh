#!/usr/bin/env bash
# Compiles every C and C++ block of the pages that it is given, and runs those of the README.
set -euo pipefail
library=$(dirname "$(realpath -s libweir.so)")
for page in "$@"; do
  awk -v stem="$TEST_TMPDIR/$(basename "$page" .md)" '
    /^```$/ { out = "" }
    out { print > out }
    /^```c$/ { out = stem "_" NR ".c" }
    /^```cpp$/ { out = stem "_" NR ".cc" }' "$page"
done
for source in "$TEST_TMPDIR"/*.c; do
  cc -std=c11 -Wall -Wextra -Werror -Iinclude -c "$source" -o "${source%.c}.o"
done
c++ -std=c++17 -Wall -Wextra -Wpedantic -Werror -Iinclude -fsyntax-only "$TEST_TMPDIR"/*.cc
for object in "$TEST_TMPDIR"/README_*.o; do
  cc "$object" -L"$library" -Wl,-rpath,"$library" -lweir -o "$TEST_TMPDIR/program"
  [[ $("$TEST_TMPDIR/program") == "4194304 bytes live" ]]
done
