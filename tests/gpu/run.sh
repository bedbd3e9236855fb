#!/usr/bin/env bash
# The CUDA tests, a rehearsal of each corpus's paper presets, and each method's speed.
# `make -C tools test-gpu` runs it. Nothing is downloaded.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=utils/parse_options.sh
. utils/parse_options.sh
export SED_OFFLINE=1 SED_BACKEND=local

# Rehearsals side by side: each is given 15 GiB of the GPU and three cores.
lanes=$(python tests/gpu/probe.py)

presets=()
for preset in egs/*/*/conf/paper; do
    [[ $preset == egs/TEMPLATE/* ]] || presets+=("$preset")
done
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
failed=()

echo "== CUDA tests"
mapfile -t files < <(grep -rl --include='test_*.py' 'torch.cuda.is_available()' tests)
python -m pytest -q -k 'cuda or bfloat16' "${files[@]}" || failed+=("the CUDA tests")

# rehearse PRESET: its output is printed in one piece, once it has ended.
rehearse() {
    local recipe=${1%/conf/paper} log=$logs/${1//\//_} workers=0
    # Loader workers take seconds to start, so only one recipe has them.
    [ "$1" != "${presets[0]}" ] || workers=-1
    if ! OMP_NUM_THREADS=3 "$recipe/run.sh" --preset paper --rehearse true --ngpu 1 \
        --python "$(command -v python)" --train_args "--workers $workers" >"$log" 2>&1; then
        echo "$recipe" >>"$logs/failed"
    fi
    printf '== %s\n%s\n' "$recipe" "$(cat "$log")"
}

for preset in "${presets[@]}"; do
    while [ "$(jobs -pr | wc -l)" -ge "$lanes" ]; do wait -n; done
    rehearse "$preset" &
done
wait # Each failure is in the file.
[ ! -f "$logs/failed" ] || mapfile -t -O "${#failed[@]}" failed <"$logs/failed"

echo "== A training step, alone on the GPU. The rehearsals shared it, so their times are too long"
python tests/gpu/speed.py "${presets[@]}" || failed+=("the speed test")

[ ${#failed[@]} -eq 0 ] || die "these failed: ${failed[*]}"
echo "All passed, in $SECONDS s"
