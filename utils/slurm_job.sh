#!/usr/bin/env bash
# slurm_job.sh JOB_SH LOG COMMAND...: what sbatch runs. It starts one task on each node.
set -uo pipefail
job_sh=$1
shift
unset SED_TERMINAL
# Slurm 22.05 to 23.02 do not hand sbatch's --cpus-per-task on to srun.
[ -z "${SLURM_CPUS_PER_TASK-}" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export SED_RENDEZVOUS="$first_node:$((20000 + SLURM_JOB_ID % 10000))"

# One task of an array has the array's own SLURM_JOB_ID, which would stand for all of them.
job=$SLURM_JOB_ID
[ -z "${SLURM_ARRAY_TASK_ID-}" ] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

out_of_time=false
trap 'out_of_time=true; scancel --signal=TERM "$job.0"' USR1
trap : TERM # When preempted, the tasks get SIGTERM themselves: stay until they have saved.
srun --kill-on-bad-exit "$job_sh" "${SLURM_ARRAY_TASK_ID:-1}" "$@" &
while :; do
    wait $!
    status=$?
    kill -0 $! 2>/dev/null || break
done
if $out_of_time && [ "$status" -ne 0 ]; then
    scontrol requeue "$job"
fi
exit "$status"
