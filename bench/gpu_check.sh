#!/usr/bin/env bash
# On a machine with a GPU: the CUDA tests, compute-sanitizer and the benchmarks, within 10 minutes.
# Usage: bench/gpu_check.sh [RESULTS_FOLDER [DATA_FOLDER]]    It runs from the checkout and installs
# nothing, so the package's dependencies, CuPy, pytest-benchmark and the test extra's packages must
# be there.
# Writes figures.json, steps.txt (each step's exit status; 124 is its time limit) and the logs.
set -u
results=$(realpath -m "${1:-results}")
data=${2:+--data=$(realpath -m "$2")}
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
export PYTHONUNBUFFERED=1

"$python" -c '
import sys
from gpunoise.backend import cuda
reason = cuda.why_unavailable()
sys.exit(reason) if reason else print(cuda.device_name())' || exit 2
mkdir -p "$results"
: >"$results/steps.txt"

step() {
    local name=$1 seconds=$2
    shift 2
    # Interrupted, pytest still prints and saves what it has measured.
    timeout --signal=INT --kill-after=10 "$seconds" "$@" >"$results/$name.log" 2>&1
    echo "$name $?" >>"$results/steps.txt"
}

cuda_tests=("$python" -m pytest -q -m cuda -p no:cacheprovider --tb=short --continue-on-collection-errors)
kernel_tests=(tests/test_{estimator_ops,group_ops,inlier_weights,residual_ops,responsibilities}.py
    tests/test_{classical_ops,metrics,row_posteriors,wavelet_filter,wavelets}.py -k "not every_")
# The checks run side by side. CuPy's pool would hide an overrun inside one of its allocations.
for tool in memcheck racecheck; do
    step "$tool" 240 compute-sanitizer --tool "$tool" --error-exitcode 1 \
        "${cuda_tests[@]}" --no-memory-pool "${kernel_tests[@]}" &
done
GPUNOISE_THREADS=2 OPENBLAS_NUM_THREADS=1 step tests 240 "${cuda_tests[@]}" -n logical --maxprocesses 10
wait
# The CPU runs beside the GPU only for auto, to compare the quality of their results.
chosen="(at_size or primitives or filters or picture_) and (auto_at_size or not :cpu)"
step benchmarks 330 "$python" -m pytest bench/speed -q --device=cuda ${data:+"$data"} -k "$chosen" \
    --benchmark-quiet --benchmark-json="$results/figures.json"
cat "$results/steps.txt"
! grep -qv ' 0$' "$results/steps.txt"
