#!/usr/bin/env bash
# In a recipe's folder, after its stage 1: run every row of a table with every seed, and compare.
#
#     utils/sweep.sh TABLE [--seeds "0 1 2"] [--parallel N] [--preset NAME] [--expdir DIR]
#                    [--train_args "..."] [--run_args "..."] [--metric NAME] [--python PATH]
#
# A row is `name | train_args | decode_args`; the first is the baseline. --train_args goes to every
# row, --run_args to run.sh. Phases that are the same are trained once. Run it again to resume.
set -euo pipefail
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }
# shellcheck source=utils/parse_options.sh
. "$(dirname "$0")/parse_options.sh"
# shellcheck source=utils/children.sh
. "$(dirname "$0")/children.sh"

table=''
if [[ ${1---} != -* ]]; then table=$1 && shift; fi
seeds="0 1 2" parallel=1 preset='' expdir=exp train_args='' run_args='' metric='' python=''
parse_options "seeds parallel preset expdir train_args run_args metric python" "$@"
require '[0-9]+( [0-9]+)*' "whole numbers" seeds
require '[1-9][0-9]*' "a number above 0" parallel
[ -f run.sh ] || die "run this in a recipe's folder, beside run.sh"
[ -f "$table" ] || die "no table '$table' (see --help)"
preset=${preset:-$(sed -n 's/^preset=\([a-z]*\).*/\1/p' run.sh)}
sweep=$preset-$(basename "${table%.*}")
# shellcheck source=egs/TEMPLATE/path.sh
. ./path.sh
# shellcheck source=utils/environment.sh
. utils/environment.sh
find_python

experiments=() run_seeds=() run_train_args=() run_decode_args=()
while IFS='|' read -r name training decoding || [ -n "$name" ]; do
    name=${name//[[:space:]]/}
    case $name in '' | '#'*) continue ;; esac
    [[ $name =~ ^[A-Za-z0-9][A-Za-z0-9_.+-]*$ ]] ||
        die "$table: '$name' cannot name a row; write rows as: name | train_args | decode_args"
    for seed in $seeds; do
        experiment=$expdir/$sweep/${name}_seed$seed
        [[ " ${experiments[*]-} " != *" $experiment "* ]] || die "$table: $name is there twice"
        experiments+=("$experiment") run_seeds+=("$seed")
        run_train_args+=("${training%$'\r'}") run_decode_args+=("${decoding%$'\r'}")
    done
done <"$table"
[ ${#experiments[@]} -gt 0 ] || die "$table has no rows"

# Lane N of `parallel` takes every such run, one after another.
lane() {
    local n
    split_words "$run_args"
    for ((n = $1; n < ${#experiments[@]}; n += parallel)); do
        echo "==== ${experiments[n]}" >&2
        ./run.sh --stage 2 --preset "$preset" --python "$python" --expdir "$expdir" \
            --tag "${experiments[n]#"$expdir"/}" --seed "${run_seeds[n]}" \
            --train_args "--share \"$expdir/shared\" $train_args ${run_train_args[n]}" \
            --decode_args "${run_decode_args[n]}" ${words[@]+"${words[@]}"} >&2 &
        await $!
    done
}

lanes=()
for ((first = 0; first < parallel; first++)); do
    lane "$first" &
    lanes+=($!)
done
await "${lanes[@]}"
"$python" -m sed compare "${experiments[@]}" ${metric:+--metric "$metric"} \
    --out "$expdir/$sweep/COMPARISON.md" --curves "$expdir/$sweep/convergence.png"
