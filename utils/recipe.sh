# shellcheck shell=bash disable=SC2154 # run.sh sets preset and test_sets.
# The options of every run.sh, which sets `preset` and `test_sets` and then sources this file.

usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
    echo
    sed -n 's/^if stage \([-0-9]*\) "\([^"]*\)".*/  stage \1: \2/p' "$0"
    cat <<EOF

  --stage N, --stop_stage N   first and last stage, inclusive
  --corpus DIR                the corpus is on disk already; only read, and remembered
  --preset NAME               a folder of conf/: paper or small (default: $preset)
  --tag NAME                  the experiment is exp/NAME (default: the preset's name)
  --fold N                    one fold of a corpus that has folds, in exp/foldN/ (default: each
                              in turn, and then their detections are scored together)
  --seed N                    (default: 0)
  --train_args "..."          settings for every phase, such as "--max_steps 20";
                              --PHASE.KEY sets one phase's. See: sed-recipes train --help
  --decode_args "..."         settings for stage 5, such as "--sampling_steps 5"
  --download_args "..."       options of stage -1. See: python ../local/download.py --help
  --rehearse true|false       true: only try every stage for a few steps, and print the time,
                              memory and disk needed. false: no checks before a long run
  --print_config true         only print each phase's settings, and where each came from
  --init_model DIR|NAME       fine-tune a model, such as yamnet: only the last phase runs
  --ensemble "MODEL MODEL"    train nothing: tune, decode and score these models as one, in
                              exp/ensemble unless --tag names another
  --teachers "MODEL ..."      every phase with labels also learns these models' frame scores
  --test_sets "A B"           (default: $test_sets)
  --official true|false       score with the official tools too (default: unless small)
  --ngpu N, --num_nodes N     GPUs on a node (default: all here), and nodes
  --nj N                      jobs that dump and decode (default: the cores, up to 16)
  --datadir DIR, --dumpdir DIR, --expdir DIR
  --python PATH, --official_python PATH
  --force true                move aside weights and edited data that are in the way
EOF
}

# shellcheck source=utils/parse_options.sh
. "$(dirname "$0")/utils/parse_options.sh"

stage=-1 stop_stage=7 corpus='' tag='' seed='' train_args='' decode_args='' init_model=''
official='' ngpu=-1 num_nodes=1 datadir='' dumpdir='' expdir='' python='' official_python=''
invoked_in=$PWD given=("$@") fold=''
download_args='' ensemble='' teachers='' rehearse='' print_config=false force=false
nj=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
nj=$((nj > 16 ? 16 : nj))
parse_options "stage stop_stage corpus preset tag seed train_args decode_args init_model test_sets
    official ngpu num_nodes nj datadir dumpdir expdir python official_python force
    download_args ensemble teachers rehearse print_config fold" "$@"
require '-1|[0-7]' "a number from -1 to 7" stage
require '-1|0|[1-9][0-9]*' "a whole number" stop_stage ngpu
require '[1-9][0-9]*' "a number above 0" nj num_nodes
require '([1-9][0-9]*)?' "a number above 0" fold
require '[0-9]*' "a whole number" seed
require 'true|false' "true or false" force print_config
require '(true|false)?' "true or false" official rehearse
[ "$stage" -le "$stop_stage" ] || die "--stage $stage is after --stop_stage $stop_stage"

# Paths are meant from where the user stands; the stages run in the recipe's folder.
for name in corpus init_model datadir dumpdir expdir python official_python; do
    case $name=${!name} in
        *= | "$name"=/*) ;;
        *python=*/* | corpus=* | init_model=*/* | *dir=*) printf -v "$name" %s "$PWD/${!name}" ;;
        init_model=*) [ ! -f "$init_model/model.json" ] || init_model=$PWD/$init_model ;;
    esac
done
[ -z "$ensemble" ] || [ -z "$teachers$init_model${rehearse%false}" ] ||
    die "--ensemble trains nothing: it takes no --teachers, --init_model or --rehearse"
members=() train_args+=${teachers:+ --teachers}
split_words "$ensemble$teachers"
for name in ${words[@]+"${words[@]}"}; do
    [[ $name == /* || ($name != */* && ! -f $name/model.json) ]] || name=$PWD/$name
    if [ -n "$ensemble" ]; then
        members+=(--model "$name")
    else
        train_args+=" \"${name//\"/\"\'\"\'\"}\""
    fi
done
[ -z "$ensemble" ] || tag=${tag:-ensemble} rehearse=false
cd "$(dirname "$0")" || exit 1
corpus_data=${datadir:-../data} dumpdir=${dumpdir:-../dump} conf=conf/$preset
datadir=$corpus_data${fold:+/fold$fold} exp=${expdir:-exp}${fold:+/fold$fold}/${tag:-$preset}
[ -f "$conf/common.yaml" ] || die "--preset $preset: there is no $PWD/$conf/common.yaml"

# shellcheck source=egs/TEMPLATE/path.sh
. ./path.sh
# shellcheck source=egs/TEMPLATE/cmd.sh
. ./cmd.sh
# shellcheck source=utils/environment.sh
. utils/environment.sh
# shellcheck source=utils/stages.sh
. utils/stages.sh

if [ -z "$official" ]; then
    official=false
    [ "$preset" = small ] || [ ! -f "$tools/Makefile" ] || official=true
fi
[ ! -t 2 ] || SED_TERMINAL=$(tty <&2)
export SED_TERMINAL
if [[ $train_cmd == *slurm* && $preset != small && $ngpu -lt 0 ]] &&
    [ "$(gpus_for "$train_cmd")" -eq 0 ]; then
    echo "Asking Slurm for one GPU; --ngpu N asks for more, and --ngpu 0 for none" >&2
    ngpu=1
fi
find_python

if [ "$print_config" = true ]; then
    print_config
    exit
elif [ "$rehearse" = true ]; then
    # Beside the recipe, where a cluster's nodes can write too.
    logs=$(mktemp -d .rehearsal-XXXXXX)
    trap 'rm -rf "$logs"' EXIT
    rehearse "$logs/rehearsal.log"
    exit
fi
[ "$rehearse" = false ] || preflight
