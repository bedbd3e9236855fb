#!/usr/bin/env bash
# Run jobs through Slurm, and wait for them. utils/launcher.sh describes the arguments; other
# options, written as --name=value, go to sbatch.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=utils/launcher.sh
. "$here/launcher.sh"

# USR1 comes five minutes before the time limit: slurm_job.sh saves and requeues.
request=(--parsable --wait --requeue --signal=B:USR1@300 --open-mode=append --nodes="$nodes")
request+=(--ntasks-per-node=1 --job-name="$(basename "$log" .log)" --output="${log%.log}.slurm")
[ "$jobs" -eq 1 ] || request+=(--array="1-$jobs")
[ "$gpu" -le 0 ] || request+=(--gres="gpu:$gpu")

id_file=$(mktemp)
trap 'rm -f "$id_file"' EXIT
trap 'scancel "$(cut -d";" -f1 "$id_file")"; exit 143' INT TERM
echo "Submitting to Slurm; the log is $log" >&2
sbatch "${request[@]}" ${other_options[@]+"${other_options[@]}"} \
    "$here/slurm_job.sh" "$here/job.sh" "$log" "$@" >"$id_file" &
wait $! && exit 0
echo "error: the Slurm job failed; the end of ${log%.log}.slurm:" >&2
tail -n 5 "${log%.log}.slurm" >&2
exit 1
