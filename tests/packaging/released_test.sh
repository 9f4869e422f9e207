#!/usr/bin/env bash
# Builds a program as a user of 0.1.0 did, and runs it on today's libraries.
set -euo pipefail
released=tests/packaging/released old=$TEST_TMPDIR

# The linker takes only names from a library, and 0.1.0's had no versions. The program asks for all.
cc -E -P -I$released/0.1.0 $released/0.1.0/weir/*.h |
  grep -oP '\b(weir|aoti_torch)_\w+(?=\()' | sort -u >"$old/names"
link_names() {
  grep "${@:2}" '^\(aoti_torch\|weir_aoti\)_' "$old/names" | sed 's/.*/void &(void) {}/' |
    cc -shared -fPIC -x c - -Wl,-soname,"$1" -o "$old/$1"
}
link_names libweir.so.1 --invert-match
link_names libweir_aoti.so.1
sed 's/.*/void &(void); void (*uses_&)(void) = &;/' "$old/names" >"$old/uses.c"
cc -std=gnu11 -Wall -Wextra -Werror -I$released/0.1.0 $released/program.c "$old/uses.c" \
  "$old"/*.so.1 -o "$old/program"

# The loader must have nothing to warn of.
LD_BIND_NOW=1 LD_LIBRARY_PATH=$PWD "$old/program" 2>&1 | diff - <(echo "built with 0.1.0")
