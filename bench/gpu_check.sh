#!/usr/bin/env bash
# On a machine with a GPU: the CUDA tests, the benchmarks and compute-sanitizer, within 8 minutes.
# Usage: bench/gpu_check.sh [RESULTS_FOLDER]    It runs from the checkout and installs nothing,
# so the package's dependencies, CuPy, pytest and hypothesis must be there.
# Writes figures.json, steps.json (each step's exit status; 124 is its time limit) and the logs.
set -u
results=$(realpath -m "${1:-results}")
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
export PYTHONUNBUFFERED=1

"$python" -c '
import sys
from gpunoise.backend import cuda
reason = cuda.why_unavailable()
sys.exit(reason) if reason else print(cuda.device_name())' || exit 2
mkdir -p "$results"
: >"$results/log.txt"

failed=0
statuses=""
step() {
    local name=$1 seconds=$2
    shift 2
    echo "== $name" | tee -a "$results/log.txt"
    timeout --kill-after=2 "$seconds" "$@" 2>&1 | tee -a "$results/log.txt"
    local status=${PIPESTATUS[0]}
    [ "$status" -eq 0 ] || failed=1
    statuses+="${statuses:+, }\"$name\": $status"
    echo "{$statuses}" >"$results/steps.json"
}

cuda_tests=("$python" -m pytest -q -m cuda -p no:cacheprovider --tb=short)
kernel_tests=(tests/test_{estimator_ops,group_ops,inlier_weights,responsibilities,row_posteriors,wavelets}.py -k "not every_")
step tests 190 "${cuda_tests[@]}"
step benchmarks 150 "$python" -m bench auto_speed primitives wavelet_speed tucker_speed estimator_speed \
    --device cuda --json "$results/figures.json"
# CuPy's pool would hide an overrun inside one of its large allocations.
for tool in memcheck racecheck; do
    step "$tool" 60 compute-sanitizer --tool "$tool" --error-exitcode 1 \
        "${cuda_tests[@]}" --no-memory-pool "${kernel_tests[@]}"
done
cat "$results/steps.json"
exit "$failed"
