import subprocess

from support.project import COMMAND


def test_repeat_passes_only_if_every_round_does(project):
    project.registry("""
        [lanes.steady]
        run = "echo round $LANE_ATTEMPT"
        [lanes.rare]
        run = "[ $LANE_ATTEMPT != 3 ]"
    """)
    project.run("all", "--repeat", "4", "--no-fail-fast", code=1)
    statuses = {name: [each["status"] for each in lane["attempts"]] for name, lane in project.lanes().items()}
    assert statuses == {"steady": [0, 0, 0, 0], "rare": [0, 0, 1]}
    assert project.outcomes() == {"steady": "passed", "rare": "failed"}


def test_max_fail_stops_at_its_count_and_allow_failures_changes_only_the_exit_code(project):
    project.registry('[lanes.bad]\nsplit = 4\nrun = "false"')
    project.run("all", "-j", "1", "--max-fail", "3", "--allow-failures", code=0)
    assert sorted(project.outcomes().values()) == ["failed", "failed", "failed", "not-run"]
    assert project.summary()["status"] == "failed"


def test_verbose_streams_whole_masked_lines_under_their_lanes(project):
    project.registry("""
        [lanes.talk]
        split = 2
        secrets = ["TOKEN"]
        run = 'printf "half "; sleep 0.1; echo "of $LANE_NAME $TOKEN"; printf "no newline"'
    """)
    result = project.run("all", "--verbose", env={"TOKEN": "a-secret-value"})
    for lane in ("talk-0", "talk-1"):
        assert f"\n{lane} | half of {lane} " in result.err
        assert f"\n{lane} | no newline\n" in result.err
    assert "a-secret-value" not in result.err
    assert result.out == ""


def test_a_shell_has_the_lane_s_variables_and_is_no_result(project):
    project.write("home/.apprc", "from the state\n")
    project.registry("""
        [states.old]
        home = "home"
        [lanes.api]
        state = "old"
        prepare = 'echo PORT=8080 >> "$LANE_ENV"'
        retries = 2
        run = "false"
    """)
    script = 'cat ~/.apprc; echo "$LANE_NAME $PORT"; exit 4'
    done = subprocess.run(
        [*COMMAND, "shell", "api"],
        input=script,
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (4, "from the state\napi 8080\n", "")
    assert sorted(path.name for path in project.store.rglob("*")) == [
        ".dockerlanes-results",
        ".gitignore",
        ".live",
    ]


def test_a_shell_takes_one_lane(project):
    project.registry('[lanes.api]\nsplit = 2\nrun = "true"')
    assert "name one of api-0, api-1" in project.run("shell", "api", code=2).err
