"""A namespace of its own for each test, with an account that has only the Role that the docs give."""

import atexit
import json
import os
import re
import secrets
import subprocess
from functools import cache
from pathlib import Path

import yaml
from tenacity import Retrying, stop_after_attempt, wait_random

from support.project import docker, until

ROOT = Path(__file__).parents[2]
KUBECONFIG = os.environ.get("DOCKERLANES_TEST_KUBECONFIG")
REPOSITORY = os.environ.get("DOCKERLANES_TEST_REPOSITORY")


def kubectl(*arguments, text=None):
    done = subprocess.run(
        ["kubectl", "--kubeconfig", KUBECONFIG, *arguments], input=text, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    return done.stdout


def documented_role():
    blocks = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/how-to/run-on-kubernetes.md").read_text(), re.DOTALL
    )
    return next(each for each in map(yaml.safe_load, blocks) if each.get("kind") == "Role")


@cache
def published(image):
    """A reference by which the cluster can pull a local image."""
    tag = f"{REPOSITORY}:test-{secrets.token_hex(4)}"
    docker("tag", image, tag)
    push_and_untag(tag)
    # A run that makes a snapshot pulls it back.
    atexit.register(_untag, tag)
    return tag


def push_and_untag(tag):
    """Parallel tests push the same layers, over which the registry and the engine's list of digests can trip."""
    try:
        Retrying(stop=stop_after_attempt(5), wait=wait_random(0.2, 1), reraise=True)(docker, "push", tag)
    finally:
        _untag(tag)


def _untag(tag):
    subprocess.run(["docker", "rmi", tag], capture_output=True, check=False)


@cache
def _server():
    return json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json"))["clusters"][0][
        "cluster"
    ]


class Namespace:
    def __init__(self, folder):
        self.name = f"dockerlanes-test-{secrets.token_hex(4)}"
        self.kubeconfig = folder / f"{self.name}.json"
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "runner"}},
            documented_role(),
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "RoleBinding",
                "metadata": {"name": "runner"},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "dockerlanes"},
                "subjects": [{"kind": "ServiceAccount", "name": "runner", "namespace": self.name}],
            },
        )
        user = {"token": self.kubectl("create", "token", "runner").strip()}
        context = {"cluster": "test", "user": "test", "namespace": self.name}
        self.kubeconfig.write_text(
            json.dumps(
                {
                    "current-context": "test",
                    "clusters": [{"name": "test", "cluster": _server()}],
                    "users": [{"name": "test", "user": user}],
                    "contexts": [{"name": "test", "context": context}],
                }
            )
        )
        until(lambda: len(self.get("serviceaccounts")) == 2)

    @property
    def env(self):
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "DOCKERLANES_RUNNER": "kubernetes",
            "DOCKERLANES_KUBERNETES_REPOSITORY": REPOSITORY,
        }

    def kubectl(self, *arguments, text=None):
        return kubectl("--namespace", self.name, *arguments, text=text)

    def apply(self, *objects):
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--validate=false", "-f", "-", text=json.dumps(listing))

    def get(self, kinds, *arguments):
        return json.loads(self.kubectl("get", kinds, "-o", "json", *arguments))["items"]

    def quota(self, **hard):
        self.apply(
            {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
        )
        until(lambda: self.get("resourcequotas")[0].get("status", {}).get("used"))

    def left(self):
        return [f"{each['kind']} {each['metadata']['name']}" for each in self.get("jobs,pods,secrets")]

    def touch(self, lane, path):
        """Lets a lane that waits for a file go on."""
        (pod,) = self.get("pods", "-l", f"dockerlanes.lane={lane}", "--field-selector=status.phase=Running")
        self.kubectl("exec", pod["metadata"]["name"], "-c", "lane", "--", "touch", path)

    def remove(self):
        kubectl("delete", "namespace", self.name, "--wait=false")
