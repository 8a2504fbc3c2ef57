"""A suite of 68 container lanes with two images, run again with --reuse."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import Row, lanes, project, timed

_LANES, _ROUNDS = 68, 5


def unchanged_suite(folder: Path, image: str) -> Iterator[Row]:
    registry = "".join(f'images.{name}.context = "images/{name}"\n' for name in ("bare", "full"))
    files = {f"images/{name}/Dockerfile": f"FROM {image}\nENV KIND={name}\n" for name in ("bare", "full")}
    files |= {f"src/module{number}.txt": f"{number}\n" * 1000 for number in range(200)}
    for number in range(_LANES):
        files[f"tests/area{number}/case{number}_test.sh"] = "true\n"
        registry += f"""
            [lanes.lane{number}]
            image = "{("bare", "full")[number % 2]}"
            copy = ["src", "tests"]
            files = ["tests/area{number}/*_test.sh"]
            secrets = ["BENCH_TOKEN"]
            run = 'sh $LANE_FILES'
        """
    project(folder, registry, files | {"env": "BENCH_TOKEN=not-a-real-token\n"})
    timed(
        "git init -q; git add -A; git -c user.name=b -c user.email=b@example.invalid commit -qm all", folder
    )

    def run(name: str, expected: int) -> float:
        seconds = lanes(folder, "all", "--reuse", "--env-file", "env", "--run-id", name).seconds
        summary = json.loads((folder / ".artifacts/docker-tests" / name / "summary.json").read_text())
        attempts = [attempt for lane in summary["lanes"] for attempt in lane["attempts"]]
        assert len(attempts) == expected, f"{len(attempts)} lanes ran"
        return seconds

    try:
        run("first", _LANES)
        seconds = median(run(f"same-{number}", 0) for number in range(_ROUNDS))
        yield Row(
            f"{_LANES} container lanes, two images, unchanged", f"{seconds:.2f} s", "under 1 s", seconds < 1
        )
        extra = []
        for number in range(_ROUNDS):
            (folder / "tests/area0/case0_test.sh").write_text(f"sleep 1 # {number}\n")
            extra.append(run(f"edited-{number}", 1) - 1)
        seconds = median(extra)
        yield Row(
            "the same, one test file edited", f"its time + {seconds:.2f} s", "+ 2 s at most", seconds <= 2
        )
    finally:
        lanes(folder, "clean", "--all")
