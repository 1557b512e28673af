#!/usr/bin/env bash
# Runs a command in a new network namespace that has nothing but loopback. Needs iproute2.
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
