"""Runs dockerlanes and its peers as whole processes, and prints what each took as a Markdown table."""

import argparse
import compileall
import sys
import tempfile
from pathlib import Path

import cases
import containers
import costs
import overhead
import packing
import real_suites
import reuse
import scale
import snapshots
import splits
import watch
from harness import REPOSITORY

_NEED_NOTHING = {
    "shapes": packing.shapes,
    "bad-news": packing.bad_news,
    "plan": overhead.plans,
    "host": overhead.host_lanes,
    "busy": costs.busy_lanes,
    "light": costs.light_lanes,
    "commands": scale.commands,
    "cases": cases.many_cases,
    "snapshots": snapshots.migrated_database,
    "splits": splits.against_xdist,
    "watch": watch.save_to_verdict,
    **real_suites.CASES,
}
_NEED_WORKLOADS = {"workloads": packing.workloads}
_NEED_AN_IMAGE = {
    "cold": containers.cold_run,
    "containers": containers.short_lanes,
    "services": containers.services,
    "warm": containers.warm_run,
    "output": containers.output,
    "sleepers": containers.sleepers,
    "reuse": reuse.unchanged_suite,
    "trees": scale.trees,
}
_CASES = _NEED_WORKLOADS | _NEED_AN_IMAGE | _NEED_NOTHING


def _busybox() -> str:
    sys.path.append(str(REPOSITORY / "tests"))
    from support.images import busybox

    return busybox()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(_CASES)}; by default all")
    parser.add_argument(
        "--workloads", type=Path, help="a folder of registries whose lanes run `sleep SECONDS`"
    )
    options = parser.parse_args()
    files = sorted(options.workloads.glob("*.toml")) if options.workloads else []
    possible = [name for name in _CASES if files or name not in _NEED_WORKLOADS]
    if impossible := set(options.cases) - set(possible):
        parser.error(f"unknown, or in need of --workloads: {', '.join(impossible)}")

    # As pip does when it installs a wheel.
    compileall.compile_dir(REPOSITORY / "scheduler", quiet=1)
    print("| work | measured | target | met |\n| --- | --- | --- | --- |")
    for name in options.cases or possible:
        arguments = [files] if name in _NEED_WORKLOADS else [_busybox()] if name in _NEED_AN_IMAGE else []
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            for row in _CASES[name](Path(folder), *arguments):
                met = {True: "yes", False: "**no**", None: ""}[row.met]
                print(f"| {row.work} | {row.measured} | {row.target} | {met} |", flush=True)


if __name__ == "__main__":
    main()
