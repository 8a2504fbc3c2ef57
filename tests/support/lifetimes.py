"""Looks at the processes and files that a project's runs have going."""

import json
import subprocess
from contextlib import contextmanager

import psutil

from support.project import until


def processes(project):
    """The command lines of what runs in the project, less the watchdog."""
    watchdogs = set(watchdogs_of(project))
    return [
        " ".join(each.info["cmdline"])
        for each in psutil.process_iter(["cmdline", "cwd"])
        if each.info["cwd"] == str(project.root) and each.info["cmdline"] and each not in watchdogs
    ]


def watchdogs_of(project):
    wanted = {"dockerlanes.cleanup.watchdog", str(project.root)}
    return [each for each in psutil.process_iter(["cmdline"]) if wanted <= set(each.info["cmdline"] or ())]


@contextmanager
def paused_watchdog(project):
    (watchdog,) = watchdogs_of(project)
    watchdog.suspend()
    try:
        yield
    finally:
        watchdog.resume()


def kill_with_watchdog(project, run):
    for watchdog in watchdogs_of(project):
        watchdog.kill()
    run.kill()
    run.communicate()


def claims(project):
    return list((project.store / ".live").glob("*"))


def await_event(project, kind, **fields):
    def happened():
        lines = [
            line
            for each in project.store.glob("*/events.jsonl")
            for line in each.read_text().split("\n")[:-1]
        ]
        return any(({"event": kind} | fields).items() <= json.loads(line).items() for line in lines)

    until(happened)


def await_files(project, *names):
    until(lambda: all((project.root / name).exists() for name in names))


def peak_megabytes(project, run, code=0):
    """Finishes a run that prints to no pipe, and returns the most memory that the scheduler itself held."""
    assert isinstance(run, subprocess.Popen), "start it with fresh=True"
    peak = 0

    def ended():
        nonlocal peak
        try:
            peak = max(peak, psutil.Process(run.pid).memory_info().rss)
        except psutil.Error:
            return True
        return run.poll() is not None

    until(ended, 280)
    project.finish(run, code)
    return peak / 1e6
