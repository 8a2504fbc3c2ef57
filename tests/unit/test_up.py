"""What `up` prints, and when it is out of date."""

import io
import subprocess

import pytest
from dotenv import dotenv_values

from dockerlanes.backends.activity import job_key
from dockerlanes.cli.up import dotenv_lines
from dockerlanes.inputs.up_inputs import changed, measure
from dockerlanes.store.up_lanes import UpVariables


def test_a_shell_and_a_dotenv_reader_get_the_printed_values():
    values = {"A": "a b # c", "B": 'it\'s "x"', "C": "one\ntwo", "D": "", "E": "$(false) `false`", "F": "é"}
    variables = UpVariables(values | {"not;a-name": "x"}, ["TOKEN"], {}, {}, [], {}, [])
    text = "\n".join(dotenv_lines(variables))
    script = text + "\nprintf '%s\\0' " + " ".join(f'"${name}"' for name in values)
    assert subprocess.check_output(["sh", "-ec", script], text=True).split("\0")[:-1] == list(values.values())
    assert dotenv_values(stream=io.StringIO(text)) == values
    assert "# TOKEN is a secret" in text


@pytest.mark.parametrize(
    ("edited", "outdated"),
    [
        ("tests/test_a.py", []),
        ("app.py", ["the files of the image app"]),
        ("tests/seed.sql", ["the files of the service db"]),
    ],
)
def test_only_what_the_services_read_makes_up_out_of_date(project, edited, outdated):
    for path in ("Dockerfile", "app.py", "tests/test_a.py", "tests/seed.sql"):
        project.write(path, "before")
    project.write(".dockerignore", "tests")
    project.registry("""
        [images.app]
        context = "."
        [lanes.api]
        image = "runner"
        copy = ["tests"]
        run = "true"
        services.db = { image = "app", copy = ["tests/seed.sql"] }
    """)
    registry = project.load()
    before = measure(registry, registry.lanes["api"], {}, lambda _: False)
    project.write(edited, "after")
    assert changed(before, measure(registry, registry.lanes["api"], {}, lambda _: False)) == outdated


@pytest.mark.parametrize(
    ("lane", "ending"), [("Api_v2.1", "7-api-v2-1"), ("", "7"), ("a" * 19 + "-b", "7-" + "a" * 19)]
)
def test_a_key_holds_the_lanes_name_as_compose_and_kubernetes_accept_it(lane, ending):
    assert job_key("abc", 7, lane) == f"dockerlanes-abc-{ending}"
