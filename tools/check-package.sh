#!/usr/bin/env bash
# Installs the package from a wheel of this folder and from a git URL of its last commit, and uses each far from here.
# NVRTC is left unpinned, so this is also the test of the newest one that the cuda extra admits.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
cp "$checkout/examples/kernels/gemm_relu.mlir" .
"${PYTHON:-python3}" -m venv env

use() {
  for target in sm_90a dav-2201; do
    env/bin/tile-opt gemm_relu.mlir --target=$target --emit=source -o gemm.txt
    grep -q 'extern "C" int gemm_relu(' gemm.txt
    XDG_CACHE_HOME=$(mktemp -d -p "$work") \
      env/bin/tile-run gemm_relu.mlir --target=$target --cores=2 --arg 200x72 --arg 72x264 --arg 200x264
  done
}

echo "From a wheel:"
env/bin/pip wheel -q --no-deps -w dist "$checkout"
env/bin/pip install -q "$(echo dist/tilemlir-*.whl)[cuda]"
use
env/bin/pip install -q pytest
echo 'import tilelang.language as T
def test_it(): assert T.float16.bits == 16' > test_switch.py
env/bin/pytest -q --tilemlir-target=sm_90a test_switch.py

echo "From a git URL:"
env/bin/pip uninstall -q -y tilemlir
env/bin/pip install -q "tilemlir[cuda] @ git+file://localhost$checkout"  # pip before 24.1 wants a host
use
