#!/usr/bin/env bash
# Builds a copy of tfkit with AddressSanitizer and UBSan, and runs the native code's tests on it.
# Usage: scripts/sanitize.sh VENV [pytest arguments]
set -euo pipefail
python="$(realpath -s "$1")/bin/python"
shift
root="$(cd "$(dirname "$0")/.." && pwd)"
copy="$root/build/sanitize"
mkdir -p "$copy"
cd "$root"
tar c --exclude='*.so' --exclude=__pycache__ tfkit tests docs fuzz setup.py pyproject.toml README.md |
  tar x -C "$copy"
cd "$copy"

# The runtimes are built without RTTI checks and are not instrumented, hence no vptr check.
# Instrumented kernels take minutes to optimize, hence -O0.
export TFKIT_CXXFLAGS="-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -g1 -O0"
export TFKIT_CACHE_DIR="$copy/cache" PYTHONPATH="$copy"
# Python and TensorFlow free little at exit. Tests ask for more memory than there is, on purpose.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:alloc_dealloc_mismatch=0:detect_odr_violation=0:new_delete_type_mismatch=0
export UBSAN_OPTIONS=print_stacktrace=1
compiler="${CXX:-g++}"
export LD_PRELOAD="$($compiler -print-file-name=libasan.so) $($compiler -print-file-name=libstdc++.so)"
# The compiler is several times slower with the sanitizer preloaded, and so is Cython with malloc.
export CXX="$copy/c++"
printf '#!/bin/sh\nLD_PRELOAD= exec %s "$@"\n' "$compiler" >"$CXX"
chmod +x "$CXX"

"$python" setup.py -q build_ext --inplace
export PYTHONMALLOC=malloc
"$python" -c 'import os, tfkit; assert tfkit.__file__.startswith(os.getcwd()), tfkit.__file__'
if (($# == 0)); then
  set -- tests/ops tests/runtimes tests/native tests/core tests/aggregation
fi
"$python" -m pytest -n 2 --dist loadfile -m "not slow and not uninstrumented" "$@"
