# shellcheck shell=bash
# Waiting for background jobs so that no failure is hidden and no signal is lost.

# with_descendants PID: print it, and every process below it.
with_descendants() {
    local child
    echo "$1"
    for child in $(pgrep -P "$1" 2>/dev/null); do with_descendants "$child"; done
}

# supervise COMMAND...: run it so that a signal ends it and all that it started.
supervise() {
    "$@" &
    await --with_descendants $!
}

# await PID...: pass SIGTERM and Ctrl-C on as SIGTERM, wait for all, return the last failure.
await() {
    local pid code status=0 signalled=0
    local list=echo
    [ "$1" != --with_descendants ] || { list=with_descendants && shift; }
    awaited=("$@")
    trap 'signalled=143; kill -TERM $("$list" "${awaited[@]}") 2>/dev/null || true' INT TERM
    for pid in "$@"; do
        # A trapped signal ends `wait` early, while the child is still saving.
        while :; do
            wait "$pid" && code=0 || code=$?
            kill -0 "$pid" 2>/dev/null || break
        done
        [ "$code" -eq 0 ] || status=$code
    done
    trap - INT TERM
    return $((status ? status : signalled))
}
