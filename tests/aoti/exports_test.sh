#!/usr/bin/env bash
# The library exports what its header declares and nothing else, and takes the rest from libweir.
set -euo pipefail
library=$1 header=$2

diff <(grep -oE '\b(aoti_torch|weir_aoti)_[a-z0-9_]+\(' "$header" | tr -d '(' | sort -u) \
  <(nm -D --defined-only --format=just-symbols "$library" | sort)

dynamic=$(readelf -d "$library")
grep -q 'SONAME.*\[libweir_aoti.so.1\]' <<<"$dynamic"
grep -q 'NEEDED.*\[libweir.so.1\]' <<<"$dynamic"
grep -qE 'PATH.*(\[|:)\$ORIGIN(\]|:)' <<<"$dynamic"
