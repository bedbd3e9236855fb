# shellcheck shell=bash
# Finding the recipe's Python. Sourced in the recipe's folder.

# Exists in a checkout; a recipe made by `sed-recipes new` has its own copy of utils/ and no tools.
tools="$(dirname "$(cd utils && pwd -P)")/tools"

has_sed() {
    "$1" -c 'import importlib.metadata as m; m.version("sed-recipes")' 2>/dev/null
}

find_python() {
    if [ -n "${python-}" ]; then
        has_sed "$python" || die "--python $python does not have sed-recipes installed"
    elif has_sed python; then
        python=$(command -v python)
    elif [ -f ../python.txt ] && has_sed "$(cat ../python.txt)"; then
        python=$(cat ../python.txt)
    elif [ -f "$tools/Makefile" ]; then
        supervise make -s -C "$tools" venv >&2
        python=$tools/venv/bin/python
    else
        die "no Python has sed-recipes: activate the environment that does, or give --python"
    fi
}

find_official_python() {
    [ -z "${official_python-}" ] || return 0
    [ -f "$tools/Makefile" ] || die "outside a checkout, the official tools need --official_python"
    supervise make -s -C "$tools" official >&2
    official_python=$tools/official/bin/python
}
