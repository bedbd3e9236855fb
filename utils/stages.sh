# shellcheck shell=bash disable=SC2154 # utils/recipe.sh and cmd.sh set the variables.
# The work of the stages. Each function is a call or two of `python -m sed`.

# shellcheck source=utils/children.sh
. utils/children.sh

# stage NUMBER TITLE: whether to run it.
stage() {
    [ "$stage" -le "$1" ] && [ "$1" -le "$stop_stage" ] || return 1
    [[ -z $ensemble || $1 != [1-4] ]] || return 1 # Its members are trained already.
    if [ "$1" -ge 1 ] && [ -n "$fold" ]; then
        grep -qsx "fold$fold" "$corpus_data/folds.txt" ||
            die "--fold $fold: $corpus_data has no such fold; stage 0 makes those that a corpus has"
    elif [ "$1" -ge 1 ] && [ -f "$corpus_data/folds.txt" ]; then
        every_fold "$1"
    fi
    echo "== $(date +%T) Stage $1: $2" >&2
}

# every_fold STAGE: go on from there with each fold in turn, score them together, and end.
every_fold() {
    local n count
    count=$(wc -l <"$corpus_data/folds.txt")
    for ((n = 1; n <= count; n++)); do
        echo "==== Fold $n" >&2
        (cd "$invoked_in" && exec bash "$0" ${given[@]+"${given[@]}"} --stage "$1" --fold "$n") &
        await $! || exit
    done
    [ "$stop_stage" -ge 7 ] || exit 0
    echo "==== All folds together" >&2
    official=false report
    exit
}

# launch LAUNCHER ARGUMENT...: a launcher of cmd.sh may bring options of its own.
launch() {
    split_words "$1"
    shift
    "${words[@]}" "$@" &
    await $!
}

# gpus_for LAUNCHER: the GPUs that its jobs get on a node, as far as that can be known here.
gpus_for() {
    local count visible
    if [ "$ngpu" -ge 0 ]; then
        count=$ngpu
    elif [[ $1 == *slurm* ]]; then
        [[ $1 =~ --(gres=gpu|gpus) ]] && count=1 || count=0
    else
        count=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU' || true)
        if [ -n "${CUDA_VISIBLE_DEVICES+set}" ]; then
            # CUDA reads the list up to its first entry that names no device.
            visible=$(tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" |
                awk '!/^ *([0-9]|GPU-|MIG-)/ { exit } { n++ } END { print n + 0 }')
            count=$((visible < count ? visible : count))
        fi
    fi
    echo "$count"
}

corpus_is_given() {
    [ -n "$corpus" ] || [ -f "$corpus_data/corpus.txt" ]
}

# Set the array `rehearsal` to the command that rehearses this run.
collect_rehearsal() {
    local gpus=$ngpu
    [[ $train_cmd != *slurm* ]] || gpus=$(gpus_for "$train_cmd")
    split_words "$test_sets"
    rehearsal=("$python" -m sed rehearse --preset "$conf" --local ../local --exp "$exp"
        --datadir "$datadir" --dumpdir "$dumpdir" --test_sets "${words[@]}"
        --train_args="$train_args" --decode_args="$decode_args" --num_nodes "$num_nodes"
        --ngpu "$gpus" ${corpus:+--corpus "$corpus"} ${seed:+--seed "$seed"}
        ${init_model:+--init_model "$init_model"})
}

# rehearse LOG: where training would run, on one of its GPUs.
rehearse() {
    collect_rehearsal
    echo "== $(date +%T) Rehearsal: every stage for a few steps, on generated audio" >&2
    launch "$train_cmd" --gpu $((ngpu > 1 ? 1 : ngpu)) "$1" "${rehearsal[@]}" || return
    [[ $train_cmd != *slurm* ]] || sed '/^#/d' "$1" >&2
}

# Before a run that will download or train for long, meet whatever would stop it later.
preflight() {
    [ "$stage" -le 4 ] && [ "$stop_stage" -ge 2 ] && [ ! -d "$exp/model" ] || return 0
    if [ "$preset" = small ]; then
        [ "$stage" -lt 0 ] && [ -f ../local/download.py ] && ! corpus_is_given || return 0
    fi
    echo "== $(date +%T) Checking the device and the pretrained weights" >&2
    collect_rehearsal
    supervise "${rehearsal[@]}" --preflight true
    [ "$preset" != small ] && [ "$(gpus_for "$train_cmd")" -gt 0 ] || return 0
    if [ ! -f "$exp/log/rehearsal.done" ]; then
        rehearse "$exp/log/rehearsal.log" || die "the rehearsal failed; --rehearse false skips it"
        touch "$exp/log/rehearsal.done"
    fi
}

download() {
    local also=()
    if corpus_is_given; then
        echo "The corpus is on disk: skipped" >&2
        return
    elif [ "${1-}" = --with_official_tools ]; then
        find_official_python
        also=(--official_python "$official_python")
    fi
    split_words "$download_args"
    supervise "$python" ../local/download.py ../downloads ${also[@]+"${also[@]}"} \
        ${words[@]+"${words[@]}"}
}

prepare() {
    supervise "$python" -m sed prepare --script ../local/prepare.py --datadir "$corpus_data" \
        --downloads ../downloads --nj "$nj" --force "$force" --check true \
        ${corpus:+--corpus "$corpus"}
    # Built now, because compute nodes are often offline.
    [ "$official" = false ] || find_official_python
}

# Set the array `settings` to the files and options of PHASE, or without one to those of all phases.
collect_settings() {
    settings=(--config "$conf/common.yaml" --config "$conf/decode.yaml")
    [ $# -eq 0 ] || settings+=(--config "$conf/$1.yaml" --phase "$1")
    split_words "$train_args"
    settings+=(${seed:+--seed "$seed"} ${init_model:+--init_model "$init_model"})
    settings+=(${words[@]+"${words[@]}"} --datadir "$datadir" --dumpdir "$dumpdir")
}

print_config() {
    local phase phases
    phases=$("$python" -m sed.config "$conf")
    for phase in $phases; do
        echo "# ==== $phase"
        collect_settings "$phase"
        "$python" -m sed train "${settings[@]}" --print_config true
    done
}

dump() {
    collect_settings
    launch "$cpu_cmd" JOB=1:"$nj" "$dumpdir/log/dump.JOB.log" \
        "$python" -m sed dump "${settings[@]}" --job JOB --num_jobs "$nj"
}

train() {
    if [ -n "$init_model" ] && [ "$1" != finetune ] && [ "$1" != train ]; then
        echo "Starting from $init_model: $1 is skipped" >&2
        return
    fi
    collect_settings "$1"
    launch "$train_cmd" --gpu "$ngpu" --nodes "$num_nodes" "$exp/log/$1.log" \
        "$python" -m sed train "${settings[@]}" --exp "$exp" --force "$force" \
        --ngpu "$ngpu" --num_nodes "$num_nodes"
}

# A preset whose encoder starts from nothing trains it briefly first: pretraining freezes it.
warm_up() {
    local phases
    phases=$("$python" -m sed.config "$conf")
    [[ $phases != warmup* ]] || train warmup
}

# The phases whose names begin with `round`, if the preset has any.
earlier_rounds() {
    local phase phases
    phases=$("$python" -m sed.config "$conf")
    for phase in $phases; do
        [[ $phase != round* ]] || train "$phase"
    done
}

tune() {
    local gpu=$((ngpu > 1 ? 1 : ngpu)) model=(--phase "$1")
    [ -z "$ensemble" ] || model=("${members[@]}")
    split_words "$decode_args"
    launch "$decode_cmd" --gpu "$gpu" "$exp/log/tune.log" \
        "$python" -m sed tune --config "$conf/decode.yaml" ${words[@]+"${words[@]}"} \
        --train_args="$train_args" --exp "$exp" "${model[@]}" --datadir "$datadir" \
        --dumpdir "$dumpdir" --ngpu "$gpu"
}

decode() {
    local gpus jobs=$nj
    gpus=$(gpus_for "$decode_cmd")
    [ "$gpus" -eq 0 ] || jobs=$gpus
    split_words "$test_sets"
    launch "$decode_cmd" --gpu $((ngpu > 1 ? 1 : ngpu)) JOB=1:"$jobs" "$exp/log/decode.JOB.log" \
        "$python" -m sed decode --exp "$exp" --sets "${words[@]}" --datadir "$datadir" \
        --dumpdir "$dumpdir" --ngpu $((ngpu == 0 ? 0 : -1)) --job JOB --num_jobs "$jobs" \
        ${members[@]+"${members[@]}"}
}

report() {
    local also=()
    if [ "$official" = true ]; then
        find_official_python
        also=(--official_python "$official_python")
    fi
    split_words "$test_sets"
    supervise "$python" -m sed report --exp "$exp" --datadir "$datadir" --sets "${words[@]}" \
        --nj "$nj" ${also[@]+"${also[@]}"} || return
    [ -z "$fold" ] || echo "Without --fold, stage 7 scores all folds together" >&2
}
