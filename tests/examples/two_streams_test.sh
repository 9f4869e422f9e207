#!/usr/bin/env bash
# Runs the two-stream example, which must break no rule of the driver and reuse its memory.
set -euo pipefail
table=$(WEIR_SIM=abort_on_violation:true "$1")
echo "$table"
grep -Eiq '^reserved.* 80(\.0+)? MiB +80(\.0+)? MiB' <<<"$table"
