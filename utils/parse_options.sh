# shellcheck shell=bash
# Kaldi's options: `--name value` or `--name=value` sets the variable of that name.

die() {
    echo "error: $*" >&2
    exit 1
}

# parse_options "NAME NAME ..." ARGUMENT...; the caller defines `usage`.
parse_options() {
    local known=" $1 " name value
    shift
    while [ $# -gt 0 ]; do
        case $1 in
            -h | --help) usage && exit 0 ;;
            --*=*) name=${1%%=*} value=${1#*=} ;;
            --*) name=$1 ;;
            *) die "expected an option, not '$1' (see --help)" ;;
        esac
        name=${name#--}
        name=${name//-/_}
        [[ $name =~ ^[a-z_]+$ && $known == *[[:space:]]"$name"[[:space:]]* ]] ||
            die "unknown option '$1' (see --help)"
        if [[ $1 != *=* ]]; then
            [ $# -gt 1 ] || die "$1 needs a value"
            shift
            value=$1
        fi
        printf -v "$name" %s "$value"
        shift
    done
}

# require PATTERN "WHAT IT MUST BE" NAME...
require() {
    local pattern="^($1)$" meaning=$2 name
    shift 2
    for name in "$@"; do
        [[ ${!name} =~ $pattern ]] || die "--$name must be $meaning, not '${!name}'"
    done
}

# Split TEXT into the array `words`. Quotes group words; nothing is expanded or run.
split_words() {
    local word
    words=()
    [[ $1 == *[![:space:]]* ]] || return 0
    xargs true <<<"$1" 2>/dev/null || die "a quote is not closed in: $1"
    while IFS= read -r -d '' word; do words+=("$word"); done < <(xargs printf '%s\0' <<<"$1")
}
