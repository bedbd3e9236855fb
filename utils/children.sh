# shellcheck shell=bash
# Waiting for background jobs so that no failure is hidden and no signal is lost.

# await PID...: pass SIGTERM and Ctrl-C on as SIGTERM, wait for all, return the last failure.
await() {
    local pid code status=0 signalled=0
    awaited=("$@")
    trap 'signalled=143; kill -TERM "${awaited[@]}" 2>/dev/null || true' INT TERM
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
