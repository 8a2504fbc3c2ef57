"""Finds a command's processes on macOS, which has no limit to tag them with.

A variable alone is not enough, since macOS hides the environment of its own programs, bash among them. So each
command also notes its session in a file, which the watchdog can read too. A daemon leaves its session, so the
command also opens a file of its own under a fixed descriptor, which redis, nginx and the like leave open.
"""

import os
import shlex
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

_VARIABLE = "DOCKERLANES_PROCESS_MARK"
# A file's time and a process's start are not equally precise.
_CLOCK_SLACK = 2.0
# Reading about another's process fails in all of these ways.
_UNREADABLE = (psutil.Error, OSError, SystemError, ValueError)
# Above what scripts use, and below the 256 that macOS allows.
_DESCRIPTOR = 199
# Each holds empty files named TAG.SESSION.session and TAG.held.
_folders: set[Path] = set()


def tag_prefix(tag: int, folder: Path) -> str:
    _folders.add(folder)
    note = f"{shlex.quote(str(folder))}/{tag}.$$.session"
    held = f"{shlex.quote(str(folder))}/{tag}.held"
    return f"export {_VARIABLE}={tag}; {{ true >{note} && exec {_DESCRIPTOR}>{held}; }} 2>/dev/null || :; "


def recall(folders: Iterable[Path], *, long_dead: bool) -> None:
    """Take on a dead run's sessions. After a long time, one without its leader may be another's by now."""
    for folder in folders:
        with suppress(OSError):
            if folder.stat().st_uid == os.getuid():
                _folders.add(folder)
                for note in folder.glob("*.session") if long_dead else ():
                    if not psutil.pid_exists(int(note.name.split(".")[1])):
                        note.unlink()


def tagged(tags: Container[int], candidates: Iterable[int] | None = None) -> list[int]:
    notes = _notes(tags)
    held = _held_files(tags)
    found, session_of, parent_of = [], {}, {}
    for pid in psutil.pids():
        with suppress(*_UNREADABLE):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                session_of[pid], parent_of[pid] = os.getsid(pid), process.ppid()
                if session_of[pid] not in notes and (_holds(process, held) or _variable_of(process) in tags):
                    found.append(pid)
    # A child that has started a session can be told only while its parent lives, so that session is noted too.
    for session in (pending := list(notes)):
        for pid, parent in parent_of.items():
            if session_of.get(parent) == session and session_of[pid] == pid and pid not in notes:
                notes[pid] = notes[session].with_name(f"{notes[session].name.split('.')[0]}.{pid}.session")
                pending.append(pid)
                with suppress(OSError):
                    notes[pid].touch()
    for session in notes.keys() - session_of.values():
        # Its number is free for others now, unless a process was forked during the search.
        if not _group_exists(session):
            notes[session].unlink(missing_ok=True)
    pids = {*found, *(pid for pid, session in session_of.items() if session in notes)}
    return list(pids.intersection(candidates) if candidates else pids)


def forget(tags: Container[int]) -> None:
    """Remove the files of commands that have left nothing, which would slow every later search."""
    for file in _held_files(tags):
        Path(file).unlink(missing_ok=True)


def _variable_of(process: psutil.Process) -> int:
    return int("0" + process.environ().get(_VARIABLE, ""))


def _held_files(tags: Container[int]) -> dict[str, float]:
    """Map the files that these commands opened to the time when they did."""
    held = {}
    for file in (each for folder in _folders for each in folder.glob("*.held") if int(each.stem) in tags):
        with suppress(OSError):
            held[str(file.resolve())] = file.stat().st_mtime
    return held


def _holds(process: psutil.Process, held: Mapping[str, float]) -> bool:
    with suppress(*_UNREADABLE):
        # Listing a process's files is slow, and no older process can have inherited one.
        if held and process.create_time() > min(held.values()) - _CLOCK_SLACK:
            return any(each.fd == _DESCRIPTOR and each.path in held for each in process.open_files())
    return False


def _notes(tags: Container[int]) -> dict[int, Path]:
    """Map the sessions of these commands to their files, less those whose number a later process has taken."""
    notes = {}
    for note in (each for folder in _folders for each in folder.glob("*.session")):
        tag, session = map(int, note.name.split(".")[:2])
        if tag in tags:
            with suppress(*_UNREADABLE):
                if psutil.Process(session).create_time() > note.stat().st_mtime + _CLOCK_SLACK:
                    note.unlink()
            if note.exists():
                notes[session] = note
    return notes


def _group_exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
