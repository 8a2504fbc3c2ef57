"""Services that are set up once, with each attempt on its own copy."""

import json
import re
import secrets
import shutil
import signal
import stat
from pathlib import Path

import pytest

from support import images
from support.compose import needs_compose
from support.project import docker, until

PAGE = Path(__file__).parents[2] / "docs/how-to/add-a-database.md"
# On its first start it writes down what it was given, with a number that tells set-ups apart.
KEEPER = (
    "[ -e /tmp/made ] || { cat /proc/sys/kernel/random/uuid; %s; } > /tmp/made; exec httpd -f -p 80 -h /tmp"
)


def keeper(image, reads="true", keys=""):
    command = json.dumps(["sh", "-c", KEEPER % reads])
    return f'{{ image = "{image}", init = true, ready.port = 80, command = {command} {keys} }}'


def lane(name, image, service, keys=""):
    return f"""
        [lanes.{name}]
        image = "{image}"
        snapshot = true
        network = "shared"
        run = "wget -qO- web/made"
        services.web = {service}
        {keys}
    """


def snapshot_jobs(project):
    phases = (each for each in project.summary()["phases"] if each["name"].startswith("snapshot:"))
    return {each["name"][9:]: "reused" if each.get("reused") else each["status"] for each in phases}


def stored(project):
    return list(project.store.glob(".builds/snapshot@*/dockerlanes-*"))


def test_lanes_find_the_data_of_three_databases_and_none_of_each_others_writes(project):
    postgres, mariadb, redis = images.postgres(), images.mariadb(), images.redis()
    recipe = re.search(r"(?s)```toml\n# scenarios/snapshots.toml\n(.*?)```", PAGE.read_text())[1].replace(
        "postgres:17", postgres
    )
    sql = "mariadb -h db -ptest -N -e"
    project.write("db/schema.sql", "create table orders (item text); insert into orders values ('tea');")
    project.registry(
        recipe
        + f"""
        [lanes.others]
        image = "{mariadb}"
        snapshot = true
        split = 2
        run = ["bash", "-ec", '''
        {sql} "show databases like 'sh%'; insert into shop.orders values ('$LANE_NAME'); select * from shop.orders"
        exec 3<>/dev/tcp/cache/6379; echo INCR visits >&3; head -n 1 <&3
        ''']
        [lanes.others.services]
        db = {{ image = "{mariadb}", ready.port = 3306 }}
        cache = {{ image = "{redis}", ready.run = "redis-cli ping | grep PONG" }}
        warm = {{ image = "{redis}", after = "cache", one-shot = true, command = "redis-cli -h cache set visits 41" }}
        [lanes.others.services.fill]
        image = "{mariadb}"
        after = "db"
        one-shot = true
        command = '''{sql} "drop database shipped; create schema shop; create table shop.orders select 'tea-for-two'"'''
        """
    )
    project.run("all", "-j", 2)
    assert snapshot_jobs(project) == {"refunds": "passed", "others": "passed"}
    assert (project.log("refunds"), project.log("reports")) == ("tea\n", "TEA\n")
    for part in ("others-0", "others-1"):
        assert project.log(part).split() == ["shop", "tea-for-two", part, ":42"]
    assert "INSERT 0 1" in (project.folder() / "snapshots/refunds/migrate.log").read_text()
    assert not (project.artifacts("refunds") / "migrate.log").exists()


def test_each_kind_of_changed_input_gives_a_new_snapshot_and_only_to_its_lane(project, busybox):
    reads = {
        "same": ("true", ""),
        "image": ("cat /version", ""),
        "command": ("echo @V@", ""),
        "variable": ("echo $V", ', env.V = "@V@"'),
        "secret": ("echo $V_TOKEN | tail -c 2", ', secrets = "V_TOKEN"'),
        "copy": ("cat sql/*", ', copy = "sql"'),
        "mount": ("cat /in/*", ', mounts = "./mounted:/in:ro"'),
        "package": ("cat $P/*", ', env.P = "${LANE_PACKAGE_APP}"'),
        "written": ("cat /in/*", ', mounts = "./written:/in:ro"'),
        "output": ("cat $LANE_INPUT_DUMP/*", ', needs = "dump"'),
        "prepare": ("cat generated", ', copy = "generated"'),
    }
    keys = {
        "package": 'needs = "app"',
        "written": 'needs = "app"',
        "prepare": 'prepare = "cp sql/1 generated"',
    }
    head = """
        packages.app = { build = 'sleep 1; cp sql/1 written; cp sql/1 "$PACKAGE_OUT"' }
        images.own.context = "image"
        lanes.dump.run = 'cp sql/1 "$LANE_OUTPUT"'
    """
    lanes = (
        lane(name, busybox, keeper("own" if name == "image" else busybox, *each), keys.get(name, ""))
        for name, each in reads.items()
    )
    registry = head + "".join(lanes) + lane("twin", busybox, keeper(busybox), 'env.UNSEEN = "@V@"')
    # Its job reads the folder before the package's build has written there.
    registry += lane("early", busybox, keeper(busybox, keys=', mounts = "./written:/in:ro"'))
    project.write("written/1")
    project.write("image/Dockerfile", f"FROM {busybox}\nCOPY version /\n")

    def run(version, *names):
        project.registry(registry.replace("@V@", version))
        for path in ("sql/1", "mounted/1", "image/version"):
            project.write(path, f"{version}\n")
        project.run(*("run", *names) if names else ["all"], env={"V_TOKEN": f"a-long-secret-{version}"})
        return {name: project.log(name).split() for name in names or (*reads, "twin")}

    first, second = run("1"), run("2")
    assert first["same"] == first["twin"] == second.pop("same") == second.pop("twin")
    assert {name: words[1:] for name, words in second.items()} == {name: ["2"] for name in second}
    assert run("1", "copy") == {"copy": first["copy"]}


def test_a_set_up_that_fails_or_is_cut_short_leaves_no_snapshot(project, busybox):
    def one_shot(command):
        return f'services.fill = {{ image = "{busybox}", one-shot = true, command = "{command}" }}'

    deaf = f'{{ image = "{busybox}", command = "sleep 600" }}'
    project.registry(
        '[settings]\nstop-grace = "1s"\nfail-fast = false\n'
        + lane("deaf", busybox, deaf)
        + lane("failing", busybox, keeper(busybox), one_shot("sh -c 'echo no such table; exit 3'"))
        + lane("slow", busybox, keeper(busybox), one_shot("sh -c 'echo begun; sleep 600'"))
    )
    project.run("run", "deaf", "failing", code=1)
    reasons = {each["name"]: each["reason"] for each in project.summary()["notRun"]}
    assert reasons["deaf"].startswith("snapshot:deaf: service web: had to be killed, 1s after SIGTERM")
    assert reasons["failing"].startswith("snapshot:failing: service fill: exited with 3")
    assert "no such table" in project.run("logs", "snapshot:failing").out

    run = project.start("run", "slow")
    until(lambda: any(log.read_text() for log in project.store.glob("*/snapshots/slow/fill.log")))
    run.send_signal(signal.SIGINT)
    project.finish(run, 130)
    assert not [*project.store.rglob("*.tar")]


def test_a_snapshot_that_holds_a_secret_serves_its_run_and_is_not_kept(project, busybox):
    project.env |= {"MY_TOKEN": "a-long-secret", "STOCK": "postgres"}
    written = keeper(busybox, "echo $MY_TOKEN", ', secrets = "MY_TOKEN"')
    project.registry(
        lane("written", busybox, written)
        + lane("twin", busybox, written)
        + lane("stock", busybox, keeper(busybox, "echo $STOCK", ', secrets = "STOCK"'))
    )
    assert "its snapshot is made in every run, since its files hold a secret" in project.run("all").err
    assert project.log("written") == project.log("twin")
    assert [each.parent.name for each in stored(project)] == ["snapshot@stock"]
    files = (each for each in project.store.rglob("*") if each.is_file())
    assert not [each for each in files if b"a-long-secret" in each.read_bytes()]


def test_exports_leave_secrets_out_and_a_damaged_snapshot_is_made_again(make_project, busybox):
    here, there = make_project("here"), make_project("there")
    for project in (here, there):
        project.write("seed", "tea\n")
        project.write("token", "a-long-secret\n")
        project.env["MY_TOKEN"] = "a-long-secret"
        project.registry(
            lane("open", busybox, keeper(busybox, "cat seed", ', copy = "seed"'))
            + lane("given", busybox, keeper(busybox, keys=', secrets = "MY_TOKEN"'))
            + lane("copied", busybox, keeper(busybox, keys=', copy = "token"'))
        )
    said = here.run("build", "--export", "built").err
    assert "snapshot:given is not exported" in said
    assert "snapshot:copied is not exported" in said
    assert len([*here.root.glob("built/*.tar")]) == 1
    assert {stat.S_IMODE(each.stat().st_mode) for x in stored(here) for each in (x, *x.iterdir())} == {
        0o700,
        0o600,
    }

    there.run("all", "--import", here.root / "built")
    assert snapshot_jobs(there) == {"open": "reused", "given": "passed", "copied": "passed"}
    made = there.log("open")
    assert made.split()[0].encode() in next(here.root.glob("built/*.tar")).read_bytes()

    archive = next(here.store.glob(".builds/snapshot@open/*/0.tar"))
    archive.write_bytes(archive.read_bytes().replace(b"tea", b"pot"))
    here.run("run", "open")
    assert here.log("open") != made
    assert here.log("open").endswith("tea\n")
    assert "snapshot open" in here.run("clean", "--builds").out
    assert len(stored(here)) == 2
    here.run("clean", "--all")
    assert not stored(here)


@needs_compose
def test_a_compose_project_keeps_its_volumes_and_follows_its_files(make_project, busybox):
    project, moved = make_project("mon projet é"), make_project("moved")
    project.write(
        "app/Dockerfile", f"FROM {busybox}\nRUN mkdir /data /own && touch /data/shipped /own/shipped\n"
    )
    project.write("sql/1", "bound\n")
    project.write("fill.env", "WORD=first\n")
    project.write(
        "compose.yaml",
        f"""
        x-keys: &keys {{ init: true, network_mode: none }}
        services:
          db:
            <<: *keys
            build: app
            read_only: true
            volumes: [data:/data, /own]
            command: sh -c 'rm /own/shipped && touch /own/mine; exec sleep 600'
          fill:
            <<: *keys
            image: {busybox}
            depends_on: [db]
            env_file: fill.env
            volumes: [data:/data, ./sql:/sql]
            command: sh -c 'rm /data/shipped; echo $$WORD | cat - /sql/* /proc/sys/kernel/random/uuid >> /data/rows'
          app:
            image: {busybox}
            init: true
            depends_on: {{ fill: {{ condition: service_completed_successfully }} }}
            command: sh -c 'hostname >> /starts; exec sleep 600'
        volumes: {{ data: }}
        """,
    )
    project.registry(
        """
        [lanes.a]
        compose = "compose.yaml"
        snapshot = true
        split = 2
        run = '''
        docker compose up --detach app 2>/dev/null
        docker compose exec -T db sh -c 'echo $0 >> /data/rows; ls /data /own | xargs; cat /data/rows' $LANE_NAME
        docker compose exec -T app uniq -c /starts
        '''
        """
    )
    project.run("all")
    (listing, word, bound, made, own, starts), other = (project.log(f"a-{n}").splitlines() for n in (0, 1))
    assert (listing, word, bound, own) == ("/data: rows /own: mine", "first", "bound", "a-0")
    assert starts.split()[0] == "2"
    assert other[3:5] == [made, "a-1"]

    for path, text in (("fill.env", "WORD=second"), ("sql/2", "added")):
        project.write(path, f"{text}\n")
        project.run("run", "a-0")
        assert text.removeprefix("WORD=") in project.log("a-0").split()

    # An export holds declared images, and not those that Compose builds.
    for path, old, new in (
        ("compose.yaml", "build: app", "image: ${LANE_IMAGE_APP}"),
        ("scenarios/lanes.toml", "[lanes.a]", 'images.app.context = "app"\n[lanes.a]\nneeds = "app"'),
    ):
        project.write(path, (project.root / path).read_text().replace(old, new))
    project.run("build", "--export", moved.root / "built")
    shutil.copytree(project.root, moved.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".artifacts"))
    moved.run("run", "a-0", "--import", "built")
    assert snapshot_jobs(moved) == {"a": "reused"}
    assert "added" in moved.log("a-0")
    assert not stored(moved)


def test_pids_limit_stops_a_lane_from_starting_more_processes(project, busybox):
    project.registry(
        f'lanes.a = {{ image = "{busybox}", pids-limit = 20, run = "for n in $(seq 30); do sleep 9 & done" }}'
    )
    project.run("all", code=1)
    assert "can't fork" in project.log("a")


@needs_compose
def test_a_compose_snapshot_leaves_what_is_mounted_inside_a_volume(project, busybox):
    project.write("app/Dockerfile", f"FROM {busybox}\nRUN mkdir /data && touch /data/shipped\nVOLUME /data\n")
    own = [project.write(path, "mine") for path in ("import/rows", "deep/sub/rows", "fixed/rows", "my.conf")]
    project.write(
        "compose.yaml",
        """
        services:
          db:
            build: app
            init: true
            network_mode: none
            command: sh -c 'test -e /data/made || { rm /data/shipped; touch /data/made; }; exec sleep 99'
            volumes: [./import:/data/import, ./deep:/data/a/b, "./fixed:/data/fixed:ro", ./my.conf:/data/my.conf]
        """,
    )
    project.registry("""
        [lanes.a]
        compose = "compose.yaml"
        snapshot = true
        run = "docker compose exec -w /data db find . -type f | sort"
    """)
    project.run("all")
    assert [each.read_text() for each in own] == ["mine"] * 4
    listed = [line for line in project.log("a").splitlines() if line.startswith("./")]
    assert listed == ["./a/b/sub/rows", "./fixed/rows", "./import/rows", "./made", "./my.conf"]


@pytest.mark.parametrize("kind", ["services", pytest.param("compose", marks=needs_compose)])
def test_a_snapshot_whose_link_would_replace_a_mount_is_refused(project, busybox, kind):
    project.write(
        "app/Dockerfile", f"FROM {busybox}\nRUN mkdir -p /data/files && ln -s files /data/in\nVOLUME /data\n"
    )
    project.write(
        "compose.yaml",
        "services: {db: {build: app, init: true, command: sleep 99, volumes: ['./in:/data/in']}}",
    )
    keys = {
        "compose": 'compose = "compose.yaml"',
        "services": 'services.db = { image = "app", init = true, command = "sleep 99", mounts = ["./in:/data/in"] }',
    }
    project.registry(f'images.app.context = "app"\n[lanes.a]\nrun = "true"\nsnapshot = true\n{keys[kind]}')
    own = project.write("in/rows", "mine")
    assert "/data/in would replace a mount" in project.run("all", code=1).err
    assert own.read_text() == "mine"


@needs_compose
def test_a_snapshot_fills_a_shared_volume_once_and_leaves_one_that_was_given_by_name(project, busybox):
    name, keys = secrets.token_hex(32), "init: true, network_mode: none, command: sleep 99"
    project.write(
        "app/Dockerfile", f"FROM {busybox}\nRUN mkdir /data && cd /data && touch $(seq 20)\nVOLUME /data\n"
    )
    project.write(
        "compose.yaml",
        f"""
        services:
          db: {{build: app, {keys}, volumes: ["mine:/mine"]}}
          tool: {{image: {busybox}, {keys}, volumes_from: [db]}}
        volumes: {{mine: {{external: true, name: "{name}"}}}}
        """,
    )
    project.registry("""
        [lanes.a]
        compose = "compose.yaml"
        snapshot = true
        run = "docker compose exec tool sh -c 'echo ran >>/mine/log; echo $(ls /data | wc -l) $(cat /mine/log)'"
    """)
    docker("volume", "create", name)
    try:
        project.run("all", "--repeat", "2")
        assert "20 ran ran\n" in project.log("a")
    finally:
        docker("volume", "rm", name)
