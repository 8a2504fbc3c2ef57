"""A failure holds on its own source until the lane passes there."""

import json

import pytest

REGISTRY = 'lanes.t.run = ". ./app"\nlanes.other.run = "true"'
BROKEN = 'test "${FIXED-}"'


def owed(project):
    return [line.split()[2] for line in project.run("rerun", "--print").out.splitlines()]


@pytest.fixture
def app(project):
    project.registry(REGISTRY)
    project.write("app", "true")
    project.commit()
    return project.write("app", BROKEN)


@pytest.mark.parametrize("way", ["stash", "branch"])
def test_a_pass_on_other_source_clears_a_failure_only_there(project, app, way):
    leave, back = ["stash"], ["stash", "pop"]
    if way == "branch":
        project.git("checkout", "-qb", "feat")
        project.commit()
        leave, back = ["checkout", "main"], ["checkout", "feat"]
    project.run("run", "t", code=1)
    project.git(*leave)
    project.run("all")
    assert owed(project) == []
    project.git(*back)
    project.run("run", "other")
    project.run("rerun", code=1)
    project.run("rerun", env={"FIXED": "1"})
    assert owed(project) == []


def test_a_failure_outlasts_a_source_that_lacks_its_lane(project, app):
    project.run("run", "t", code=1)
    project.registry('lanes.other.run = "true"')
    project.run("all")
    assert "no longer in the registry: t" in project.run("rerun").err
    project.registry(REGISTRY)
    assert owed(project) == ["t"]


def test_a_failure_outlasts_later_ones(project, app):
    project.run("run", "t", code=1)
    # As an earlier release stored it.
    [stored] = (project.store / ".failures").glob("*.json")
    stored.write_text(json.dumps({"failures": json.loads(stored.read_text())["failures"]}))
    app.write_text("false")
    project.run("rerun", code=1)
    app.write_text("true fixed")
    project.run("rerun")
    assert owed(project) == []
    app.write_text(BROKEN)
    assert owed(project) == ["t"]


def test_only_the_latest_sources_are_kept(project, app):
    project.run("run", "t", code=1)
    [stored] = (project.store / ".failures").glob("*.json")
    [failure] = json.loads(stored.read_text())["failures"]
    old = [
        failure | {"source": {"commit": str(day)}, "at": f"2020-01-0{day}T00:00:00Z"} for day in range(1, 9)
    ]
    stored.write_text(json.dumps({"dormant": old[::-1]}))
    project.run("run", "other")
    assert [each["source"]["commit"] for each in json.loads(stored.read_text())["dormant"]] == [*"45678"]
