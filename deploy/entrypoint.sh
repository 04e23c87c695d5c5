#!/bin/sh
# Finds the token and the compiled kernels, then becomes the command that it was given.
set -eu

if [ -n "${TOKEN_FILE:-}" ]; then
    QUEUESVC_TOKEN=$(cat "$TOKEN_FILE")
    export QUEUESVC_TOKEN
fi

has_x86_64_v3() {
    for flag in avx2 bmi1 bmi2 f16c fma abm movbe; do
        grep -qw "$flag" /proc/cpuinfo || return 1
    done
}

# Numba files machine code under the CPU's model, and an image runs on other models than it was built on. So the build
# and the container both name a level that many models have. A CPU below it compiles its own kernels as it starts.
if [ -z "${NUMBA_CPU_NAME:-}" ]; then
    if [ "$(uname -m)" != x86_64 ]; then
        export NUMBA_CPU_NAME=generic
    elif has_x86_64_v3; then
        export NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=
    fi
fi

# Numba will not even read from a folder that it cannot write in, and the root may be read-only.
if [ -z "${NUMBA_CACHE_DIR:-}" ]; then
    export NUMBA_CACHE_DIR=/tmp/kernels
    { rm -rf "$NUMBA_CACHE_DIR" && cp -R /opt/queuesvc/kernels "$NUMBA_CACHE_DIR"; } ||
        echo "warning: every worker will compile its kernels again; mount a tmpfs on /tmp" >&2
fi

exec "$@"
