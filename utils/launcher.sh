# shellcheck shell=bash disable=SC2034
# The arguments that every launcher takes:
#
#     LAUNCHER [--gpu N|-1] [--nodes N] [OTHER OPTIONS] [JOB=1:N] LOG COMMAND...
#
# With JOB=1:N the command runs N times. The word JOB in it, and `.JOB.` in LOG, become the number.

gpu=0 nodes=1 jobs=1 other_options=()
while [[ ${1-} == --* ]]; do
    case $1 in
        --gpu) gpu=$2 && shift ;;
        --nodes) nodes=$2 && shift ;;
        *) other_options+=("$1") ;;
    esac
    shift
done
if [[ ${1-} == JOB=1:* ]]; then
    jobs=${1#JOB=1:}
    shift
fi
if [ $# -lt 2 ]; then
    echo "usage: $0 [--gpu N] [--nodes N] [JOB=1:N] LOG COMMAND..." >&2
    exit 1
fi
log=$1
shift
mkdir -p "$(dirname "$log")"
