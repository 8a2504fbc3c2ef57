"""The same suite for CTest: each lane a test with its cost, each pool a resource."""

import json
import re
from pathlib import Path

from dockerlanes.model.jobs import LANE_SLOTS
from shapes import Suite


def ctest_command(folder: Path, suite: Suite, command: str = "sleep {seconds}") -> list[str]:
    def resource(pool: str) -> str:
        return re.sub(r"\W", "_", pool)

    lines = []
    for job in suite.jobs:
        groups = ",".join(f"{resource(pool)}:{amount}" for pool, amount in job.claims)
        lines.append(f"add_test({job.name} {command.format(seconds=suite.durations[job.name])})")
        needs = f' RESOURCE_GROUPS "{groups}"' if groups else ""
        lines.append(f"set_tests_properties({job.name} PROPERTIES COST {job.estimate}{needs})")
    pools = {resource(pool): [{"id": "0", "slots": limit}] for pool, limit in suite.limits.items()}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "CTestTestfile.cmake").write_text("\n".join(lines))
    (folder / "pools.json").write_text(json.dumps({"version": {"major": 1, "minor": 0}, "local": [pools]}))
    return ["ctest", "-j", str(suite.limits[LANE_SLOTS]), "--resource-spec-file", "pools.json"]
