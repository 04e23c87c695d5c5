#!/bin/sh
# Runs a command with SeaweedFS on its PATH, where it can reach nothing but loopback.
set -eu

if ! command -v weed >/dev/null; then
    prefix="${XDG_CACHE_HOME:-$HOME/.cache}/queuesvc-s3/seaweedfs"
    if [ ! -x "$prefix/bin/weed" ]; then
        command -v micromamba >/dev/null || { echo "install SeaweedFS, or micromamba to fetch it" >&2; exit 2; }
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge seaweedfs
    fi
    PATH="$PATH:$prefix/bin"
fi

[ "$(id -u)" = 0 ] && as_root= || as_root=--map-root-user
exec unshare --net $as_root "$@"
