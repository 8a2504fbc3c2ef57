import os
import shutil

import pytest

LOST = "ERROR: rpc error: code = Unavailable desc = closing"


@pytest.mark.parametrize(
    ("errors", "builds", "code"), [([LOST], 2, 0), ([LOST] * 4, 3, 1), ([LOST, "typo"], 2, 1)]
)
def test_only_a_transport_error_gets_a_build_two_more_tries(project, busybox, errors, builds, code):
    project.write("errors", "\n".join(errors) + "\n")
    project.write("image/Dockerfile", f"FROM {busybox}\nARG PKG\nLABEL pkg=$PKG")
    project.write(
        "bin/docker",
        f"""
        #!/bin/sh
        if [ "$1" = build ]; then
          echo "$*" >> calls
          sed -n "$(grep -c . calls)p" errors | grep . && exit 1
        fi
        exec {shutil.which("docker")} "$@"
        """,
        0o755,
    )
    project.registry("""
        packages.app.build = 'touch "$PACKAGE_OUT/app"'
        images.i = { context = "image", needs = ["app"], build-flags = ["--build-arg=PKG=${LANE_PACKAGE_APP}"] }
        lanes.a = { run = "true", needs = ["i"] }
        """)
    project.run("all", code=code, env={"PATH": f"{project.root}/bin:{os.environ['PATH']}"})
    calls = (project.root / "calls").read_text().splitlines()
    assert len(calls) == builds
    assert f"--build-arg=PKG={project.store}/" in calls[0]
