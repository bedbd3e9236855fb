#!/usr/bin/env bash
# job.sh NUMBER LOG COMMAND...: run one job. Its log opens with the command and closes with its status.
set -uo pipefail
# shellcheck source=utils/children.sh
. "$(dirname "$0")/children.sh"

number=$1 log=${2/.JOB./.$1.}
shift 2
command=()
for word in "$@"; do
    [ "$word" = JOB ] && word=$number
    command+=("$word")
done

{
    printf '#'
    printf ' %q' "${command[@]}"
    printf '\n# Started on %s at %s\n' "$(hostname)" "$(date)"
} >>"$log"

# The job writes into a named pipe, so that it stays our child and `tee` can outlive a Ctrl-C.
scratch=$(mktemp -d) && mkfifo "$scratch/pipe" || exit 1
(trap '' INT TERM && exec tee -a "$log" <"$scratch/pipe" >&2) &
copier=$!
exec 3>"$scratch/pipe"
rm -r "$scratch"
"${command[@]}" >&3 2>&1 3>&- &
exec 3>&-
await $!
status=$?
wait "$copier"
echo "# Ended with status $status at $(date), after $SECONDS s" >>"$log"
[ "$status" -ne 137 ] || echo "error: the job was killed, perhaps for want of memory; see $log" >&2
exit "$status"
