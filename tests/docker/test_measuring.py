"""Every container of an attempt is measured, whoever starts it."""

import json

HOLD = "dd if=/dev/zero bs=40M count=1 | (head -c 1; touch /tmp/full; sleep 300)"


def test_services_compose_stacks_and_the_containers_of_scripts_count(project, busybox):
    test = ["CMD", "test", "-e", "/tmp/full"]
    service = {"image": busybox, "command": ["sh", "-c", HOLD], "network_mode": "none", "init": True}
    service["healthcheck"] = {"test": test, "interval": "200ms", "retries": 500}
    project.write("compose.yaml", json.dumps({"services": {"a": service}}))
    project.write(
        "script.sh", f"docker run --rm --network none {busybox} sh -c '{HOLD.replace('300', '2')}; true'"
    )
    project.registry(f"""
        [lanes]
        sleeper = {{ image = "{busybox}", network = "none", run = "sleep 1" }}
        script.run = "bash script.sh"
        stack = {{ compose = "compose.yaml", run = "sleep 1" }}
        [lanes.served]
        image = "{busybox}"
        network = "shared"
        run = "sleep 1"
        services.a = {{ image = "{busybox}", command = ["sh", "-c", "{HOLD}"], ready.run = "test -e /tmp/full" }}
    """)
    project.run("all")
    usage = {name: lane["usage"] for name, lane in project.lanes().items()}
    sleeper = usage.pop("sleeper")
    assert sleeper["cpuSeconds"] < 0.1
    assert 0 < sleeper["peakMemoryBytes"] < 30 << 20
    assert all(40 << 20 < each["containerMemoryBytes"] < 100 << 20 for each in usage.values()), usage
