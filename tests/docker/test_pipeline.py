import json
import os
import shutil
import uuid

import pytest

from support.project import docker, docker_images


@pytest.fixture
def origin(project, busybox):
    project.write("src/tool", "#!/bin/sh\necho tool\n", mode=0o755)
    for image in ("app", "extra"):
        project.write(
            f"images/{image}/Dockerfile", f"FROM {busybox}\nLABEL test={uuid.uuid4()}\nENV KIND={image}\n"
        )
    project.registry("""
        [packages.tool]
        build = 'echo >> built; cp -p src/tool "$PACKAGE_OUT"; cd "$PACKAGE_OUT"; mkdir empty; ln -s tool link'
        verify = "echo >> built"
        [images.app]
        context = "images/app"
        verify = "echo >> built"
        [images.extra]
        context = "images/extra"
        [lanes.fragile]
        image = "app"
        optional-env = ["BROKEN"]
        run = 'echo "in $KIND"; test -z "$BROKEN"'
        [lanes.other]
        image = "extra"
        run = 'echo kept > "$LANE_ARTIFACTS/note"'
        [lanes.packaged]
        needs = ["tool"]
        run = 'cd "$LANE_PACKAGE_TOOL/empty"; ../link'
    """)
    project.commit()
    return project


@pytest.fixture
def clone(origin, make_project):
    def make(name):
        job = make_project(name)
        job.git("clone", "-q", str(origin.root), ".")
        return job

    return make


def image_ids():
    return set(docker_images("-q", "--no-trunc").split())


def test_a_whole_pipeline_in_separate_clones(clone, tmp_path):
    plan, built, runs = tmp_path / "plan.json", tmp_path / "built", tmp_path / "runs"
    builder = clone("build")
    plan.write_text(builder.run("plan", "--shards", 3, "--json").out)
    shards = {shard["lanes"][0]: shard["index"] for shard in json.loads(plan.read_text())["shards"]}
    builder.run("build", "--plan", plan, "--export", built)
    ids = {
        name: each["id"] for name, each in json.loads((built / "receipt.json").read_text())["images"].items()
    }
    # As on another machine.
    docker("rmi", *builder.image_tags())
    assert not image_ids() & set(ids.values())

    def run_shard(lane, code):
        job, index = clone(lane), shards[lane]
        arguments = ["--plan", plan, "--shard", f"{index}/3", "--import", built, "--log-dir", runs / lane]
        job.run("all", *arguments, "--run-id", "shared", env={"BROKEN": "1"}, code=code)
        assert not (job.root / "built").exists()
        return job

    run_shard("fragile", 1)
    assert image_ids() & set(ids.values()) == {ids["app"]}
    run_shard("packaged", 0)
    judge = clone("verdict")
    assert f"shard {shards['other']}/3 is missing" in judge.run("merge", runs, "--plan", plan, code=1).err
    job = run_shard("other", 0)

    judge.run("merge", runs, "--plan", plan, "--run-id", "first", code=1)
    assert judge.outcomes("first") == {"fragile": "failed", "other": "passed", "packaged": "passed"}
    assert judge.lanes("first")["fragile"]["image"] == ids["app"]
    assert "in app" in (judge.folder("first") / "junit.xml").read_text()

    job.run("rerun", runs, "--import", built, "--log-dir", runs / "again")
    assert job.outcomes() == {"fragile": "passed"}
    judge.run("merge", runs, judge.folder("first"), "--plan", plan, "--run-id", "second")
    assert (judge.summary("second")["status"], judge.log("packaged", "second")) == ("passed", "tool\n")
    assert (judge.folder("second") / "lanes/other/attempt-1/note").read_text() == "kept\n"
    timings = json.loads((judge.store / "lane-timings.json").read_text())["lanes"]
    assert {name: entry["outcomes"] for name, entry in timings.items()} == {
        "fragile": ["failed", "flaky"],
        "other": ["passed"],
        "packaged": ["passed"],
    }

    registry = job.root / "scenarios/lanes.toml"
    registry.write_text(registry.read_text().replace("echo kept", "echo changed"))
    assert "digest" in job.run("all", "--plan", plan, "--shard", "1/3", code=2).err
    assert "digest" in job.run("merge", runs, "--plan", plan, code=2).err


def test_a_fresh_clone_reuses_passes_on_an_engine_without_the_images(origin, clone, tmp_path):
    def pipeline(name):
        plan, built, runs = (tmp_path / f"{name}-{each}" for each in ("plan.json", "built", "runs"))
        builder, *shards = jobs = [clone(f"{name}-{number}") for number in range(3)]
        for number, job in enumerate(jobs):
            job.env |= {"DOCKERLANES_REUSE": "1", "DOCKERLANES_REUSE_DIR": str(tmp_path / "passes")}
            job.env["CI_JOB_ID"] = f"{name}{number}"
        plan.write_text(builder.run("plan", "--shards", 2, "--json").out)
        builder.run("build", "--plan", plan, "--export", built)
        for index, job in enumerate([builder, *shards]):
            if index:
                job.run(
                    "all",
                    "--plan",
                    plan,
                    "--shard",
                    f"{index}/2",
                    "--import",
                    built,
                    "--log-dir",
                    runs / job.root.name,
                )
            if tags := job.image_tags():
                docker("rmi", *tags)
        builder.run("merge", runs, "--plan", plan, "--run-id", "merged")
        exported = json.loads((built / "receipt.json").read_text())["images"]
        assert not image_ids() & {each["id"] for each in exported.values()}
        return {name for name, lane in builder.lanes("merged").items() if "reused" in lane}, set(exported)

    assert pipeline("main") == (set(), {"app", "extra"})
    origin.write("images/app/Dockerfile", (origin.root / "images/app/Dockerfile").read_text() + "ENV NEW=1\n")
    origin.commit()
    assert pipeline("request") == ({"other"}, {"app"})


def test_an_export_that_is_damaged_or_foreign_is_refused_before_anything_is_loaded(origin, clone, tmp_path):
    sound = tmp_path / "sound"
    origin.run("build", "--export", sound)
    receipt = json.loads((sound / "receipt.json").read_text())
    docker("rmi", *origin.image_tags())
    job = clone("job")

    def edited(section, name, **changes):
        entries = receipt[section] | {name: receipt[section][name] | changes}
        return lambda folder: (folder / "receipt.json").write_text(json.dumps(receipt | {section: entries}))

    def without_app(folder):
        (folder / "receipt.json").write_text(json.dumps(receipt | {"images": {}}))

    def after(action):
        return lambda _: action()

    for spoil, complaint in [
        (lambda folder: os.truncate(folder / "image-app.tar", 2048), "image-app.tar is damaged"),
        (lambda folder: (folder / "package-tool.tar").unlink(), "package-tool.tar is missing"),
        (lambda folder: (folder / "receipt.json").unlink(), "cannot read"),
        (without_app, "does not hold app"),
        (edited("images", "app", id=f"sha256:{'0' * 64}"), "does not hold the image"),
        (edited("images", "app", platform="linux/s390x"), "platform linux/s390x"),
        (edited("images", "app", file="../image-app.tar"), "is not the receipt"),
        (edited("images", "app", definition="other"), "another definition"),
        (after(lambda: job.write("images/app/new")), "other files"),
        (after(lambda: job.write("src/tool", "edited")), "uncommitted changes"),
        (after(job.commit), "was built from commit"),
    ]:
        folder = shutil.copytree(sound, tmp_path / str(uuid.uuid4()))
        spoil(folder)
        assert complaint in job.run("run", "fragile", "--import", folder, code=2).err
    assert not job.store.exists()
    assert receipt["images"]["app"]["id"] not in image_ids()
