#!/usr/bin/env bash
# Run jobs on this machine, all at once. utils/launcher.sh describes the arguments.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=utils/launcher.sh
. "$here/launcher.sh"
# shellcheck source=utils/children.sh
. "$here/children.sh"

if [ "$jobs" -gt 1 ]; then
    cores=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
    export OMP_NUM_THREADS=$((cores > jobs ? cores / jobs : 1))
fi
pids=()
for ((number = 1; number <= jobs; number++)); do
    "$here/job.sh" "$number" "$log" "$@" &
    pids+=($!)
done
await "${pids[@]}"
