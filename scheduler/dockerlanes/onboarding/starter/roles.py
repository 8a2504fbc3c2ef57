"""Tells what each Compose service is to a suite: the application, a server, a one-shot, or of no use."""

import posixpath
import re

from dockerlanes.onboarding.starter.compose import Build, Service, Stack
from dockerlanes.onboarding.starter.dockerfile import Dockerfile
from dockerlanes.onboarding.starter.project import Project, is_inside
from dockerlanes.onboarding.starter.servers import Server, server_of
from dockerlanes.onboarding.starter.suite import Suite

_ONE_SHOT_NAME = re.compile(
    r"(?i)migrat|flyway|liquibase|(?<![a-z])(?:init|setup|seed|schema|prestart)(?![a-z])"
)
_FOR_PEOPLE = re.compile(
    r"adminer|pgadmin|phpmyadmin|mongo-express|insight|commander|kibana|grafana|traefik|flower|-ui\b"
)
_OFFICIAL = {"python": "python|pypy", "node": "node", "go": "golang"}
_USUAL_NAMES = ("app", "web", "api", "backend", "server", "django")


def application(project: Project, suite: Suite, stack: Stack) -> Service | None:
    """Find the service that runs the suite's code, and of several the likeliest to run its tests."""

    def runs_the_code(service: Service) -> bool:
        mounted = set(service.binds.values())
        if not (build := service.build):
            return suite.folder in mounted and bool(
                re.match(rf"({_OFFICIAL[suite.language]})(:|$)", service.image or "")
            )
        if not is_buildable(project, build) or server_in(project, service):
            return False
        places = {build.context, posixpath.dirname(build.dockerfile) or ".", *mounted}
        return suite.folder in places and bool(Dockerfile(project, build).stage_for(suite.language))

    def rank(service: Service) -> tuple[bool, ...]:
        return "test" not in service.name, service.name not in _USUAL_NAMES, not service.published

    candidates = [
        each for each in stack.services.values() if not is_one_shot(stack, each) and runs_the_code(each)
    ]
    return min(candidates, key=rank, default=None)


def is_one_shot(stack: Stack, service: Service) -> bool:
    conditions = (other.depends_on.get(service.name) for other in stack.services.values())
    if "service_completed_successfully" in conditions or re.search(r"\bpsql\s", service.command_text):
        return True
    return bool(_ONE_SHOT_NAME.search(service.name) and (service.command_text or service.build))


def needed_services(stack: Stack, app: Service | None) -> list[Service]:
    """Choose the servers, the one-shots, what the application names, and all that those wait for."""

    def is_wanted(service: Service) -> bool:
        named = re.compile(rf"(^|@|//){re.escape(service.name)}($|[:/])")
        if app and not service.build and any(map(named.search, app.env.values())):
            return True
        if (profiles := service.keys.get("profiles")) and not re.search(r"test|\bci\b|migrat", str(profiles)):
            return False
        if is_one_shot(stack, service) or server_of(service.image):
            return True
        waits_for_code = any(stack.services.get(name, service).build for name in service.depends_on)
        return not (app or service.build or waits_for_code or _FOR_PEOPLE.search(service.image or ""))

    names = [name for name, service in stack.services.items() if is_wanted(service)]
    names += app.depends_on if app else ()
    for name in names:
        if name in stack.services:
            names += [other for other in stack.services[name].depends_on if other not in names]
    return [service for name, service in stack.services.items() if name in names and service is not app]


def server_in(project: Project, service: Service) -> Server | None:
    """Tell which server a service is, also if it builds on that server's image."""
    stages = Dockerfile(project, service.build).stages if service.build else []
    return server_of(stages[-1].base if stages else service.image)


def is_buildable(project: Project, build: Build) -> bool:
    return is_inside(build.context) and project.has(build.dockerfile)
