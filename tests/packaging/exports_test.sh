#!/usr/bin/env bash
# Each library exports what the headers declare and nothing else, and the node of a release holds
# what that release's headers declared.
set -euo pipefail

declared() {
  cc -E -P -I"${1%/weir/*}" "$@" | grep -oP '\b(weir|aoti_torch)_\w+(?=\()' | sort -u
}
# usage: exported NODE_PATTERN FILE... The sanitizers add symbols of their own to an archive.
exported() {
  nm --defined-only --extern-only "${@:2}" |
    awk -v node="$1" 'NF == 3 && $2 != "A" && $3 !~ /^__odr_asan/ && $3 ~ node {
      sub(/@.*/, "", $3); print $3 }' | sort
}

libraries=(--dynamic libweir.so.1 libweir_aoti.so.1)
diff <(declared include/weir/*.h) <(exported '' "${libraries[@]}")
diff <(declared tests/packaging/released/0.1.0/weir/*.h) <(exported '@@WEIR_0.1$' "${libraries[@]}")
diff <(exported '' --dynamic libweir.so.1) <(exported '' packaging/libweir.a)
diff /dev/null <(exported '^(aoti_torch|weir_aoti)_' --dynamic libweir.so.1)

dynamic=$(readelf -d libweir_aoti.so.1)
grep -q 'SONAME.*\[libweir_aoti.so.1\]' <<<"$dynamic"
grep -q 'NEEDED.*\[libweir.so.1\]' <<<"$dynamic"
grep -qE 'PATH.*(\[|:)\$ORIGIN(\]|:)' <<<"$dynamic"
