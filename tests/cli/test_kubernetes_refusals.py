import socket

import pytest

pytest.importorskip("kubernetes")

LANE = '[settings]\nrunner = "kubernetes"\n[lanes.a]\nimage = "example.invalid/a:1"\nrun = "true"\n'


def test_keys_that_a_pod_cannot_honour_are_refused_with_their_lanes(project):
    project.write("Dockerfile")
    project.registry("""
        [settings]
        runner = "kubernetes"
        kubernetes.pod.hostPID = true
        [images.ours]
        context = "."
        [templates.t]
        image = "ours"
        run = "true"
        [lanes]
        mounted = { extends = "t", mounts = ["/tmp:/data"] }
        cached = { extends = "t", cache = "npm" }
        offline = { extends = "t", network = "none" }
        named = { extends = "t", services.my_db.image = "ours" }
        clash = { extends = "t", services = { a = { image = "ours", ports = [80] }, b = { image = "ours", ports = [80] } } }
        on-host = { run = "true", cache = "npm" }
    """)  # noqa: E501
    err = " ".join(project.run("all", "--keep", code=2).err.split())
    for lane, key in {
        "mounted": "`mounts`",
        "cached": "`cache`",
        "offline": '`network = "none"`',
        "named": "the service name my_db",
        "clash": "two services on port 80",
    }.items():
        assert f"{lane}: the runner kubernetes cannot honour {key}" in err
    assert all(each in err for each in ("--keep", "pod.hostPID", "set settings.kubernetes.repository"))
    assert "on-host" not in err
    assert not project.store.exists()


def test_a_missing_extra_or_kubeconfig_is_a_clear_error(project, tmp_path):
    project.registry(LANE)
    project.env["KUBECONFIG"] = str(tmp_path / "config")
    assert "needs a kubeconfig" in project.run("all", code=2).err
    absent = project.write("absent/kubernetes.py", "raise ModuleNotFoundError")
    assert "dockerlanes[kubernetes]" in project.run("all", code=2, env={"PYTHONPATH": str(absent.parent)}).err


def test_a_broken_kubeconfig_is_not_quoted(project):
    project.registry(LANE)
    config = project.write("config", "users: [{token: hunter2\n")
    err = project.run("all", code=2, env={"KUBECONFIG": str(config)}).err
    assert "as a kubeconfig" in err
    assert "hunter2" not in err


def test_a_cluster_that_does_not_answer_is_exit_3(project):
    project.registry(LANE.replace("[settings]", '[settings]\nengine-timeout = "200ms"'))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = project.write(
            "config",
            f"""
            current-context: c
            contexts: [{{name: c, context: {{cluster: c}}}}]
            clusters: [{{name: c, cluster: {{server: "https://127.0.0.1:{closed.getsockname()[1]}"}}}}]
            """,
        )
        assert "did not answer" in project.run("all", code=3, env={"KUBECONFIG": str(config)}).err
    assert project.outcomes() == {"a": "not-run"}
