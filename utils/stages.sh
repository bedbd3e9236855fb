# shellcheck shell=bash disable=SC2154 # utils/recipe.sh and cmd.sh set the variables.
# The work of the stages. Each function is a call or two of `python -m sed`.

# shellcheck source=utils/children.sh
. utils/children.sh

# stage NUMBER TITLE: whether to run it.
stage() {
    [ "$stage" -le "$1" ] && [ "$1" -le "$stop_stage" ] || return 1
    echo "== $(date +%T) Stage $1: $2" >&2
}

# launch LAUNCHER ARGUMENT...: a launcher of cmd.sh may bring options of its own.
launch() {
    split_words "$1"
    shift
    "${words[@]}" "$@" &
    await $!
}

download() {
    if [ -n "$corpus" ] || [ -f "$datadir/corpus.txt" ]; then
        echo "The corpus is on disk: skipped" >&2
    elif [ "${1-}" = --with_official_tools ]; then
        find_official_python
        "$python" ../local/download.py ../downloads --official_python "$official_python"
    else
        "$python" ../local/download.py ../downloads
    fi
}

prepare() {
    "$python" -m sed prepare --script ../local/prepare.py --datadir "$datadir" \
        --downloads ../downloads --nj "$nj" --force "$force" ${corpus:+--corpus "$corpus"}
    "$python" -m sed check "$datadir"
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
    [ ! -f "$conf/warmup.yaml" ] || train warmup
}

tune() {
    local gpu=$((ngpu > 1 ? 1 : ngpu))
    split_words "$decode_args"
    launch "$decode_cmd" --gpu "$gpu" "$exp/log/tune.log" \
        "$python" -m sed tune --config "$conf/decode.yaml" ${words[@]+"${words[@]}"} \
        --exp "$exp" --phase "$1" --datadir "$datadir" --dumpdir "$dumpdir" --ngpu "$gpu"
}

decode() {
    local gpus=$ngpu jobs=$nj
    [ "$gpus" -ge 0 ] || gpus=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU' || true)
    [ "$gpus" -eq 0 ] || jobs=$gpus
    split_words "$test_sets"
    launch "$decode_cmd" --gpu $((ngpu > 1 ? 1 : ngpu)) JOB=1:"$jobs" "$exp/log/decode.JOB.log" \
        "$python" -m sed decode --exp "$exp" --sets "${words[@]}" --datadir "$datadir" \
        --dumpdir "$dumpdir" --ngpu $((ngpu == 0 ? 0 : -1)) --job JOB --num_jobs "$jobs"
}

report() {
    local also=()
    if [ "$official" = true ]; then
        find_official_python
        also=(--official_python "$official_python")
    fi
    split_words "$test_sets"
    "$python" -m sed report --exp "$exp" --datadir "$datadir" --sets "${words[@]}" \
        --nj "$nj" ${also[@]+"${also[@]}"}
}
