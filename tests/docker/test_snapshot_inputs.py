"""Snapshots of services that get another lane's output, or a folder of the attempt's own."""

from support import images
from support.compose import needs_compose


def test_another_output_gives_another_snapshot(project):
    project.registry(f"""
        [lanes.seed]
        optional-env = ["DATA"]
        run = 'echo "$DATA" > "$LANE_OUTPUT/data"'
        [lanes.use]
        image = "{images.busybox()}"
        snapshot = true
        run = "wget -qO- web:8080"
        [lanes.use.services.web]
        image = "{images.busybox()}"
        needs = ["seed"]
        ready.port = 8080
        command = ["sh", "-c", '''
        [ -e /index.html ] || cat "$LANE_INPUT_SEED/data" /proc/sys/kernel/random/uuid > /index.html
        trap exit TERM; httpd -p 8080 -h /; sleep 600 & wait''']
    """)
    seen = []
    for data in ("one", "one", "two"):
        project.run("run", "use", env={"DATA": data})
        seen.append(project.log("use").split()[-2:])
    assert seen[0] == seen[1]
    assert [each[0] for each in seen] == ["one", "one", "two"]


@needs_compose
def test_what_a_set_up_writes_to_the_attempts_own_folders_is_not_lost(project):
    project.write(
        "compose.yaml",
        f"""
        x-keys: &keys {{ image: "{images.busybox()}", init: true, network_mode: none }}
        services:
          app: {{ <<: *keys, command: sleep 600 }}
          fill: {{ <<: *keys, volumes: ["${{LANE_PACKAGE_SITE}}:/site"], command: [sh, -c, "$FILL"] }}
        """,
    )
    project.registry("""
        [packages.site]
        build = 'echo built > "$PACKAGE_OUT/page"'
        [templates.t]
        compose = "compose.yaml"
        compose-one-shot = ["fill"]
        snapshot = true
        needs = ["site"]
        env.FILL = "echo filled >> /site/page"
        run = 'echo $(cat "$LANE_PACKAGE_SITE/page") $(docker compose ps --all --services | sort)'
        [lanes]
        writes = { extends = "t" }
        late = { extends = "t", prepare = "true", env.FILL = "echo late >> /site/page" }
        reads = { extends = "t", env.FILL = "cat /site/page" }
    """)
    project.run("all")
    assert [project.log(lane).splitlines()[-1] for lane in ("writes", "late", "reads")] == [
        "built filled app fill",
        "built late app",
        "built app",
    ]
