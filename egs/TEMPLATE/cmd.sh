# shellcheck shell=bash disable=SC2034
# Where jobs run: `local` or `slurm`. Options after utils/slurm.sh go to sbatch, as --name=value.

case ${SED_BACKEND:-local} in
    local)
        cpu_cmd=utils/local.sh train_cmd=utils/local.sh decode_cmd=utils/local.sh
        ;;
    slurm)
        cpu_cmd="utils/slurm.sh"
        train_cmd="utils/slurm.sh --cpus-per-task=${SED_TRAIN_CPUS:-8}"
        decode_cmd="utils/slurm.sh"
        ;;
    *) die "SED_BACKEND must be local or slurm" ;;
esac
