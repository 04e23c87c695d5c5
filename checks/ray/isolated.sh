#!/bin/sh
# Runs a command with loopback as its only interface, in a HOME of its own.
# Ray reaches for an outside address to learn its own, reports usage, and writes into HOME.
set -eu
PATH="$PATH:/usr/sbin:/sbin"
for tool in unshare ip; do
    command -v "$tool" >/dev/null || { echo "this check needs Linux, with util-linux and iproute2" >&2; exit 2; }
done

# Short, for Ray's socket files lie deep below it.
scratch=$(mktemp -d /tmp/qr-XXXX)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

# Each node gets an address that is not 127.x, so that the daemons ask for a token as they would on a real cluster.
HOME="$scratch" TMPDIR="$scratch" RAY_TMPDIR="$scratch" XDG_CACHE_HOME="$scratch/cache" RAY_USAGE_STATS_ENABLED=0 \
    unshare --net --map-root-user sh -ec '
        ip link set lo up
        ip address add 192.0.2.1/32 dev lo
        ip address add 192.0.2.2/32 dev lo
        exec "$@"' sh "$@"
