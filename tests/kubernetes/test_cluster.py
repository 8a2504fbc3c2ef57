"""What only a cluster can do to a lane."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import anyio
import pytest

from support import cluster, images
from support.lifetimes import kill_with_watchdog, paused_watchdog
from support.project import docker, until

pytestmark = [pytest.mark.kubernetes, pytest.mark.docker]
WAIT_FOR_GO = "until [ -e /tmp/go ]; do sleep 0.2; done"


def waits(project):
    events = [
        json.loads(line)
        for journal in project.store.glob("*/events.jsonl")
        for line in journal.read_text().splitlines(keepends=True)
        if line.endswith("\n")
    ]
    return [each["reason"] for each in events if "lane" in each and each.get("reason")]


def test_the_spec_holds_limits_and_no_secret_and_the_job_owns_the_secret(project, namespace, image, tmp_path):
    (tmp_path / ".login").write_text("file-secret-value")
    project.registry(f"""
        [settings.kubernetes.pod]
        volumes = [{{ name = "extra", emptyDir = {{}} }}]
        [[settings.kubernetes.pod.containers]]
        name = "lane"
        resources.requests = {{ cpu = 0.01, memory = "1Mi" }}
        volumeMounts = [{{ name = "extra", mountPath = "/extra" }}]
        [providers.p]
        credentials = ["API_KEY"]
        files = ["~/.login"]
        [lanes.a]
        image = "{image}"
        providers = ["p"]
        memory = "64m"
        prepare = 'echo FETCHED=prepared-value >> "$LANE_ENV"'
        run = '''
        test -d /extra; test ! -e /var/run/secrets
        echo "sizes ${{#API_KEY}} ${{#FETCHED}} $(wc -c < ~/.login)"; {WAIT_FOR_GO}'''
    """)
    # No engine listens there, and a reference needs none.
    env = {"API_KEY": "variable-secret", "HOME": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none"}
    process = project.start("all", env=env)
    project.await_log("a", "sizes 15 14 17")
    job, pod, secret = namespace.get("jobs,pods,secrets")
    namespace.touch("a", "/tmp/go")
    project.finish(process)
    assert not any(value in json.dumps([job, pod]) for value in ("-secret", "prepared-value"))
    assert [owner["uid"] for owner in secret["metadata"]["ownerReferences"]] == [job["metadata"]["uid"]]
    assert pod["spec"]["containers"][0]["resources"] == {
        "limits": {"memory": str(64 << 20)},
        "requests": {"cpu": "10m", "memory": str(64 << 20)},
    }


def test_a_built_image_runs_by_digest_and_a_given_one_needs_no_docker(project, namespace, busybox, tmp_path):
    project.write("image/Dockerfile", f"FROM {busybox}\nENV BUILT=here\n")
    project.registry("""
        [images.ours]
        context = "image"
        [lanes.a]
        image = "ours"
        run = 'echo "$BUILT $LANE_IMAGE_OURS"'
    """)
    project.run("all")
    word, reference = project.log("a").split()
    assert word == "here"
    assert reference.startswith(f"{cluster.REPOSITORY}@sha256:")
    project.run("all", "--image", f"ours={reference}", env={"DOCKER_HOST": f"unix://{tmp_path}/none"})
    assert project.log("a") == f"here {reference}\n"


def test_a_given_tag_that_has_moved_is_not_taken_from_the_node(project, namespace, busybox):
    project.registry('[images.ours]\ncontext = "image"\n[lanes.a]\nimage = "ours"\nrun = "echo $VERSION"')
    tag = f"{cluster.REPOSITORY}:{namespace.name}"
    for version in ("old", "new"):
        folder = project.write("image/Dockerfile", f"FROM {busybox}\nENV VERSION={version}\n").parent
        docker("build", "--tag", tag, folder)
        cluster.push_and_untag(tag)
        project.run("all", "--image", f"ours={tag}")
        assert project.log("a") == f"{version}\n"


def test_a_deleted_or_evicted_pod_is_an_error_and_is_tried_again(project, namespace, image):
    project.registry(f"""
        [lanes.pod]
        image = "{image}"
        matrix = {{ fate = ["deleted", "evicted"] }}
        run = "trap 'exit 0' TERM; echo began; [ $LANE_ATTEMPT = 2 ] || {{ sleep 600 & wait; }}"
    """)
    process = project.start("all")
    project.await_log("pod-deleted", "began")
    project.await_log("pod-evicted", "began")
    pods = {
        each["metadata"]["labels"]["dockerlanes.lane"]: each["metadata"]["name"]
        for each in namespace.get("pods")
    }
    namespace.kubectl("delete", "pod", pods["pod-deleted"], "--wait=false")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pods["pod-evicted"]}}
    path = f"/api/v1/namespaces/{namespace.name}/pods/{pods['pod-evicted']}/eviction"
    namespace.kubectl("create", "--raw", path, "-f", "-", text=json.dumps(eviction))
    project.finish(process)
    for name, lane in project.lanes().items():
        assert [each["outcome"] for each in lane["attempts"]] == ["error", "passed"]
        assert f"the pod was {name.removeprefix('pod-')}" in lane["attempts"][0]["reason"]


def test_what_can_never_run_is_a_clear_error(project, namespace, image):
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        image = "{image}"
        run = "true"
        [lanes.absent]
        extends = "t"
        image = "{cluster.REPOSITORY}:absent"
        [lanes.absent-service]
        extends = "t"
        services.db.image = "{cluster.REPOSITORY}:absent"
        [lanes.toolless]
        extends = "t"
        image = "{cluster.published(images.toolless())}"
        [lanes.nobody]
        extends = "t"
        user = "ghost"
    """)
    project.run("all", code=1)
    reasons = {name: lane["reason"] for name, lane in project.lanes().items()}
    assert set(project.outcomes().values()) == {"error"}
    assert reasons["absent"].startswith(f"cannot pull {cluster.REPOSITORY}:absent")
    assert reasons["absent-service"].startswith("service db: cannot pull")
    assert reasons["toolless"].startswith("on Kubernetes the image needs sh, tar")
    assert reasons["nobody"] == "the image has no user 'ghost'"


def test_a_strict_policy_is_named_and_the_pod_setting_can_satisfy_it(project, namespace, image):
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    project.write("e2e/file", "copied\n")
    project.registry(f"""
        [lanes.a]
        image = "{image}"
        copy = ["e2e"]
        services.db = {{ image = "{image}", command = "httpd -f -p 8000", ready.port = 8000 }}
        run = "id -u; cat e2e/file"
    """)
    project.run("all", code=1)
    assert "violates PodSecurity" in project.lanes()["a"]["reason"]
    confined = '{ allowPrivilegeEscalation = false, capabilities.drop = ["ALL"] }'
    project.write(
        "scenarios/pod.toml",
        f"""
        [settings.kubernetes.pod]
        securityContext = {{ runAsNonRoot = true, runAsUser = 1000, seccompProfile.type = "RuntimeDefault" }}
        containers = [
          {{ name = "lane", securityContext = {confined} }},
          {{ name = "service", securityContext = {confined} }},
        ]
        """,
    )
    project.run("all")
    assert project.log("a") == "1000\ncopied\n"


def test_a_pod_that_fits_no_node_ends_in_the_stated_time(project, namespace, image):
    project.registry(f"""
        [settings.kubernetes]
        start-timeout = "6s"
        [lanes.huge]
        image = "{image}"
        cpus = 4000
        run = "true"
    """)
    project.run("all", code=1)
    lane = project.lanes()["huge"]
    assert lane["outcome"] == "error"
    assert lane["reason"].startswith("the pod did not start within 6s: waiting for a node")
    assert "Insufficient cpu" in lane["reason"]
    assert lane["elapsedSeconds"] < 6


def test_a_lane_waits_for_room_that_the_run_itself_holds(project, namespace, image):
    node = namespace.get("nodes")[0]
    project.registry(f"""
        [settings.kubernetes]
        start-timeout = "15s"
        pod.nodeSelector."kubernetes.io/hostname" = "{node["metadata"]["labels"]["kubernetes.io/hostname"]}"
        [lanes.a]
        image = "{image}"
        split = 2
        cpus = {int(node["status"]["capacity"]["cpu"]) * 0.51}
        run = "echo began; {WAIT_FOR_GO}"
    """)
    process = project.start("all")
    project.await_log("a-*", "began")
    first = next(name for name in ("a-0", "a-1") if "began" in project.log(name))
    second = "a-1" if first == "a-0" else "a-0"
    until(lambda: sum("Insufficient cpu" in reason for reason in waits(project)) > 1)
    namespace.touch(first, "/tmp/go")
    project.await_log(second, "began")
    namespace.touch(second, "/tmp/go")
    project.finish(process)
    assert len(project.lanes()[second]["attempts"]) == 1


@pytest.fixture
def restart_api():
    folder = Path(cluster.KUBECONFIG).parents[1]
    if not (folder / "cluster-state/api.pid").exists():
        pytest.skip("only the API server of scripts/cluster.sh can be restarted")
    return lambda: subprocess.run([cluster.ROOT / "scripts/cluster.sh", "restart-api", folder], check=True)


@pytest.mark.alone
def test_a_watch_that_has_expired_learns_what_it_missed(restart_api, namespace, monkeypatch):
    from dockerlanes.clients.kubernetes.api import Api
    from dockerlanes.clients.kubernetes.watch import PodState, Watch

    async def resume():
        watch = Watch(await Api.connect(None, None, 60), "dockerlanes.job")
        missed = watch.pods_by_job["job"] = PodState()
        missed.see({"metadata": {"uid": "deleted meanwhile"}})
        watch._version = "1"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch.run_forever)
            with anyio.fail_after(60):
                await missed.until(lambda: missed.gone)
            tasks.cancel_scope.cancel()
        return int(watch._version)

    # A new cluster still remembers its first version, until its API server restarts.
    restart_api()
    monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig))
    assert anyio.run(resume) > 1


def test_a_missing_permission_is_named_before_anything_starts(project, namespace, image):
    role = cluster.documented_role()
    role["rules"] = [rule for rule in role["rules"] if rule["resources"] != ["pods/log"]]
    namespace.apply(role)
    project.registry(f'[lanes.a]\nimage = "{image}"\nrun = "true"')
    assert (
        f"missing permissions in the namespace {namespace.name}: get pods/log"
        in project.run("all", code=3).err
    )
    assert project.outcomes() == {"a": "not-run"}


def test_a_full_quota_is_waited_out_and_one_too_small_is_an_error(project, namespace, image):
    namespace.quota(pods="1", **{"limits.memory": "1Gi"})
    project.registry(f"""
        [settings]
        fail-fast = false
        [lanes.fits]
        image = "{image}"
        split = 2
        memory = "64m"
        run = "echo began"
        [lanes.huge]
        image = "{image}"
        memory = "2g"
        run = "true"
    """)
    project.run("all", code=1)
    assert project.outcomes() == {"fits-0": "passed", "fits-1": "passed", "huge": "error"}
    assert "the whole quota is limits.memory=1Gi" in project.lanes()["huge"]["reason"]
    assert "waiting for the quota (pods=1)" in waits(project)


def test_fail_fast_withdraws_a_lane_that_still_waits(project, namespace, image):
    namespace.quota(pods="1")
    project.registry(f"""
        [lanes.a]
        image = "{image}"
        split = 2
        run = "exit 1"
    """)
    project.run("all", code=1)
    assert sorted(project.outcomes().values()) == ["cancelled", "failed"]


def start_sleeper(project, image, settings=""):
    project.registry(f'{settings}\n[lanes.a]\nimage = "{image}"\nrun = "echo began; sleep 600"')
    process = project.start("all")
    project.await_log("a", "began")
    return process


def test_the_watchdog_keeps_the_artifacts_and_clears_the_cluster_after_sigkill(project, namespace, image):
    os.utime(project.write("out/old"), (1, 1))
    project.registry(f"""
        [lanes.a]
        image = "{image}"
        copy = ["out"]
        artifacts = "out/*"
        secrets = ["API_TOKEN"]
        run = 'echo "is $API_TOKEN" > "$LANE_ARTIFACTS/own"; echo new > out/new; echo began; sleep 600'
    """)
    process = project.start("all", env={"API_TOKEN": "made-up-value-1"})
    project.await_log("a", "began")
    os.kill(process.pid, signal.SIGKILL)
    process.communicate()
    until(lambda: not list(project.store.glob(".live/*")))
    assert not namespace.left()
    kept = {file.name: file.read_text() for file in project.artifacts("a").rglob("*") if file.is_file()}
    assert kept == {"own": "is ***\n", "new": "new\n"}


def test_another_checkout_leaves_a_killed_lane_to_its_watchdog(project, make_project, namespace, image):
    other = make_project("other")
    other.env |= namespace.env
    other.registry(f'[lanes.b]\nimage = "{image}"\nrun = "true"')
    process = start_sleeper(project, image)
    with paused_watchdog(project):
        process.kill()
        process.communicate()
        other.run("clean")
        assert len(namespace.left()) == 3
    until(lambda: not list(project.store.glob(".live/*")))


def test_clean_clears_the_cluster_though_the_results_are_gone(project, namespace, image):
    kill_with_watchdog(project, start_sleeper(project, image))
    shutil.rmtree(project.store)
    assert len(namespace.left()) == 3
    project.run("clean")
    assert not namespace.left()


def test_the_cluster_itself_clears_up_after_a_machine_that_vanished(project, namespace, image):
    settings = '[settings]\nlane-timeout = "100s"\ncleanup-timeout = "1s"\nkubernetes.start-timeout = "100s"'
    kill_with_watchdog(project, start_sleeper(project, image, settings))
    (job,) = namespace.get("jobs")
    assert 100 < job["spec"]["activeDeadlineSeconds"] < 500
    # Instead of waiting for the deadline, bring it forward.
    namespace.kubectl("patch", "job", job["metadata"]["name"], "-p", '{"spec": {"activeDeadlineSeconds": 1}}')
    until(lambda: not namespace.left())


@pytest.mark.alone
def test_a_restarted_api_server_loses_and_repeats_nothing(restart_api, project, namespace, image):
    project.registry(f"""
        [lanes.counts]
        image = "{image}"
        run = 'n=0; until [ -e /tmp/go ]; do n=$((n + 1)); echo $n; echo same; sleep 0.02; done; echo "end $n"'
        [lanes.later]
        image = "{image}"
        stage = "final"
        run = "true"
    """)
    process = project.start("all")
    project.await_log("counts", "20\n")
    restart_api()
    namespace.touch("counts", "/tmp/go")
    project.finish(process)
    assert project.outcomes() == {"counts": "passed", "later": "passed"}
    total = int(project.log("counts").split()[-1])
    assert project.log("counts") == "".join(f"{n + 1}\nsame\n" for n in range(total)) + f"end {total}\n"


def requests_for_pods(verb):
    """What the API server has counted, for pods in any one namespace."""
    kind = "apiserver_longrunning_requests{" if verb == "WATCH" else "apiserver_request_total{"
    wanted = ('resource="pods"', 'subresource=""', f'verb="{verb}"', 'scope="namespace"')
    lines = cluster.kubectl("get", "--raw", "/metrics").splitlines()
    return sum(
        float(line.split()[-1]) for line in lines if line.startswith(kind) and all(w in line for w in wanted)
    )


@pytest.mark.alone
def test_sixty_lanes_run_at_once_on_one_watch(project, namespace, image):
    project.registry(f'[lanes.a]\nimage = "{image}"\nsplit = 60\nrun = "echo began; exec sleep 600"')
    watches, lists = requests_for_pods("WATCH"), requests_for_pods("LIST")
    process = project.start("all", "-j", 60, stderr=subprocess.DEVNULL)
    for number in range(60):
        project.await_log(f"a-{number}", "began")
    # For a moment there is none, whenever it is renewed.
    assert until(lambda: requests_for_pods("WATCH") - watches) == 1
    assert requests_for_pods("LIST") - lists < 10
    process.send_signal(signal.SIGINT)
    project.finish(process, 130)
    assert list(project.outcomes().values()) == ["cancelled"] * 60


def test_a_pod_requests_what_its_lane_was_measured_to_use(project, namespace, image):
    project.registry(f'lanes.a = {{ image = "{image}", memory = "64m", run = "echo up; {WAIT_FOR_GO}" }}')
    cost = {"containerCpus": 0.03, "containerMemoryBytes": 1 << 20}
    entry = {"status": 0, "durationSeconds": 5, "cost": cost}
    timings = project.write(project.store / "lane-timings.json", json.dumps({"lanes": {"a": entry}}))
    run = project.start("all")
    project.await_log("a", "up")
    (pod,) = namespace.get("pods")
    namespace.touch("a", "/tmp/go")
    project.finish(run)
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "30m", "memory": "67108864"}
    assert json.loads(timings.read_text())["lanes"]["a"]["cost"] == cost
