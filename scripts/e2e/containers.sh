#!/usr/bin/env bash
# Runs the sample's container lanes with the packed wheel, on the host's engine.
. "$(dirname "$0")/lib.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python -m pip install --quiet --no-index --no-deps --no-compile --target "$work/wheel" "$LANE_PACKAGE_WHEEL"/*.whl
cp -R "$(dirname "$0")/sample" "$work/sample"
cd "$work/sample"

run_id=$LANE_RUN_ID-sample-$$
PYTHONPATH=$work/wheel exits 1 python -m dockerlanes run containers --run-id "$run_id" --no-fail-fast \
    --image "python:3=$LANE_IMAGE_BARE"
outcomes "$run_id" container-hangs=timed-out fetch=passed
grep -x "Hello over HTTP" ".artifacts/docker-tests/$run_id/lanes/fetch/attempt-1/page.txt"
left=$(in_docker "dockerlanes.run=$run_id")
[[ -z $left ]] || fail "it left behind: $left"
