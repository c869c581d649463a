#!/usr/bin/env bash
# Installs Onceward outside the checkout, as a user would, and tries it there.
# Usage: check.sh [PYTHON...], each a version or a path. The git install takes HEAD; the wheel, the working tree.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
uv=$root/.venv/bin/uv
(($#)) || set -- 3.11 3.13
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export UV_PYTHON_DOWNLOADS=never
unset PYTHONPATH MYPYPATH "${!ONCEWARD_@}"

try() {
  local python=$1 folder
  shift
  echo "== Python $python: $*"
  folder=$(mktemp -d -p "$scratch")
  cd "$folder"
  cp "$root"/tests/install/{worker,visit}.py .
  "$uv" venv --quiet --python "$python" env
  "$uv" pip install --quiet --python env "$@"
  env/bin/onceward demo >demo.log 2>&1 || { cat demo.log; return 1; }
  env/bin/python visit.py
  "$root/.venv/bin/mypy" --strict --python-executable env/bin/python worker.py visit.py
}

"$uv" build --quiet --out-dir "$scratch/dist" "$root"
wheel=$(echo "$scratch"/dist/*.whl)
for python; do
  try "$python" "$wheel"
  try "$python" "git+file://$root"
done
# Every dependency at the lower bound that pyproject.toml gives it.
try "$1" --resolution lowest-direct --requirements "$root/pyproject.toml" "$wheel"
echo "Every install works."
