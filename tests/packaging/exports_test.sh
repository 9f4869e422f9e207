#!/usr/bin/env bash
# Holds a library to its list of exported symbols. A program may depend on any of them for ever, so
# add to a list on purpose and take nothing from it.
#   usage: exports_test.sh LIBRARY LIST
set -euo pipefail

table=--dynamic
if [[ $1 == *.a ]]; then table=--extern-only; fi
# The sanitizers add symbols of their own.
nm "$table" --defined-only --without-symbol-versions "$1" |
  awk 'NF == 3 && $2 != "A" && $3 !~ /^__odr_asan/ { print $3 }' | LC_ALL=C sort |
  diff --unified=0 --label "listed in $2" --label "exported by $1" "$2" -
