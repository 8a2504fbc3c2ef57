"""Which lanes share a set-up, and what of a Compose project tells snapshots apart."""

import pytest

from dockerlanes.inputs.snapshot_inputs import SetUpHasher, compose_inputs
from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load
from dockerlanes.registry.snapshots import after_set_up, depends_on_attempt, snapshot_jobs
from dockerlanes.util.errors import InputError

SERVICES = """
[templates.t]
image = "tests"
run = "true"
snapshot = true
services.db.image = "db"
services.migrate = { image = "app", one-shot = true, after = "db" }
services.seed = { image = "app", one-shot = true, after = "migrate" }
services.api = { image = "app", after = "seed" }
[lanes]
first = { extends = "t", split = 2 }
other-image = { extends = "t", image = "browser", env.A = "1" }
other-db = { extends = "t", services.db.image = "db2" }
named = { extends = "t", split = 2, services.db.env.NAME = "${LANE_NAME}" }
slotted = { extends = "t", services.db.env.NAME = "${LANE_SLOT}" }
prepared = { extends = "t", prepare = "true" }
stack = { run = "true", compose = "compose.yaml", snapshot = true }
"""


def registry_of(tmp_path, text):
    (file := tmp_path / "lanes.toml").write_text(text)
    return load(locate(file), {})


def test_lanes_share_a_job_whose_name_does_not_depend_on_the_selection(tmp_path):
    registry = registry_of(tmp_path, SERVICES)
    lanes = registry.lanes
    jobs = snapshot_jobs(registry, lanes.values())
    assert [lane.name for lane in jobs.pop("first")] == ["first-0", "first-1", "other-image"]
    assert list(jobs) == ["other-db", "named", "named-1", "slotted", "prepared", "stack"]
    assert list(snapshot_jobs(registry, [lanes["other-image"]])) == ["first"]
    assert [name for name, lane in lanes.items() if depends_on_attempt(lane)] == ["slotted", "prepared"]


def test_a_service_waits_for_what_its_one_shots_waited_for(tmp_path):
    services = after_set_up(registry_of(tmp_path, SERVICES).lanes["first-0"]).services
    assert {name: each.after for name, each in services.items()} == {"db": (), "api": ("db",)}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("snapshot = true", "needs services or compose"),
        ('tmpfs = "tmp"', "an absolute path"),
        ('tmpfs = "/tmp:size=big"', "options such as"),
        ('tmpfs = "/workspace/", copy = "."', "would hide"),
        ("pids-limit = 0", "pids-limit"),
    ],
)
def test_keys_that_cannot_work_are_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        registry_of(tmp_path, f'lanes.a = {{ image = "i", run = "true", {keys} }}')


def test_a_compose_fingerprint_covers_all_that_a_container_can_see(tmp_path):
    lane, root = registry_of(tmp_path, SERVICES).lanes["stack"], tmp_path / "project"
    root.mkdir()
    for name in ("one", "same", "two"):
        (root / name).write_text("2" if name == "two" else "1")

    def bind(source):
        return {"volumes": [{"type": "bind", "source": str(source), "target": "/in"}]}

    def measure(keys=(), project="run-1", image="id", token="a", **tables):
        model = {
            "name": project,
            "services": {
                "db": {"image": "db", "environment": {"A": "1"}, **bind(root / "one"), **dict(keys)}
            },
            "volumes": {"data": {"name": f"{project}_data"}, "kept": {"name": "kept", "external": True}},
            "secrets": {"token": {"name": f"{project}_token", "environment": "TOKEN"}},
            **tables,
        }
        inputs = compose_inputs(lane, model, project, {"db": image}, {"data": ""}, {"TOKEN": token})
        return inputs.unique or SetUpHasher([root], lambda _: False).fingerprint(inputs).digest

    base = measure()
    assert measure({"ports": [{"published": "81"}], **bind(root / "same")}, project="run-2") == base
    changed = [
        measure(image="other"),
        measure(token="b"),
        measure(bind(root / "two")),
        *(measure({"environment": {"A": value}}) for value in ("2", "", None)),
        measure({"command": ["a", "b"]}),
        measure({"command": ["a b"]}),
        measure(configs={"c": {"file": str(root / "one")}}),
        measure(configs={"c": {"file": str(root / "two")}}),
    ]
    assert len({base, "", *changed}) == len(changed) + 2
    assert measure(bind(tmp_path / "lanes.toml")) == ""
    assert measure({"volumes": [{"type": "volume", "source": "kept", "target": "/in"}]}) == ""
    assert measure(secrets={"token": {"environment": "FROM_DOTENV"}}) == ""
    in_memory = {"data": {"name": "fixed", "driver_opts": {"type": "tmpfs", "device": "tmpfs"}}}
    mount = {"volumes": [{"type": "volume", "source": "data", "target": "/in"}]}
    assert "data has driver_opts" in measure(mount, volumes=in_memory)
    assert "project name" in measure({"environment": {"HOST": "run-1-db-1"}})
