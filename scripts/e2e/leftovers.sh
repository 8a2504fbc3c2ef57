#!/usr/bin/env bash
# Looks only at this run's own: other runs may share the engine, and even the run id.
. "$(dirname "$0")/lib.sh"

# dockerlanes labels what a host lane creates, and removes it afterwards.
# So this container both names the run's owner and proves that the search finds things.
decoy=$(docker create "$LANE_IMAGE_BASE")
owner=$(docker inspect --format '{{index .Config.Labels "dockerlanes.owner"}}' "$decoy")

found=$(in_docker "dockerlanes.owner=$owner")
[[ $found == "$decoy" ]] || fail "expected only $decoy, and found: $found"
echo "nothing is left"
