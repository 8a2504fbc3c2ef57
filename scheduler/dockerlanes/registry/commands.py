"""Hands the arguments after `--` to a lane's command, and checks that a command reads what it is given."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.variable_checks import script_index

Command = str | tuple[str, ...]

_SINGLE_QUOTES_OR_COMMENT = re.compile(r"""(\\.|"(?:\\.|[^"\\])*")|'[^']*'|(?<![^\s;])#[^\n]*""", re.DOTALL)
_RESETS_ARGUMENTS = re.compile(r"\bset\s+--(?![^\n;&]*\$\{?@)")
_FILES = r"\$(?:LANE_FILES\b|\{LANE_FILES\})"
_LARGEST_SCRIPT_BYTES = 1024 * 1024
_SEPARATOR = re.compile(r"&&|\|\||;|(?<!\\)\n")
_RUNNER = re.compile(
    r"(?<![\w.-])(?:pytest|jest|vitest|mocha|bats|gotestsum|rspec|phpunit|nextest|--test"
    r"|(?:go|npm|playwright) test)(?!\S)"
)
_CURRENT_FOLDER = re.compile(r"""(?:\$PWD|\$\{PWD\}|\$\(pwd\))"?/""")
_ENTERED = re.compile(r"""(?<![\w-])(?:cd|-C)\s+["']?([\w./-]+)""")
_WRITTEN = re.compile(r"""(?:>|(?<![\w./-])(?:tee(?:\s+-a)?|touch|-o|--output)[\s=])\s*["']?([\w./-]+)""")
# Shell syntax, and commands that only move or show what the runner wrote.
_NO_CHECK = re.compile(
    r"\s*(?:(?:then|else|[{(])\s*)?"
    r"""(?:(?:exit|true|echo|cat|cp|mv|rm|mkdir|chmod|chown|cd|set|fi|done|esac)(?!\S)|(?:\w+=[\w$?"]*|[:})])?\s*$)"""
)
# For each runner: where the case goes in its command, and how it is written.
_CASE_WORDS = (
    (rf"\bpytest\b.*?{_FILES}", '${LANE_CASE:+"::$LANE_CASE"}'),
    (r"\bpytest\b", ' $LANE_FILES${LANE_CASE:+"::$LANE_CASE"}'),
    (r"\s--test(?!\S)", ' ${LANE_CASE:+"--test-name-pattern=$LANE_CASE_PATTERN"}'),
    (r"\b(?:jest|vitest run|vitest)(?!\S)", ' ${LANE_CASE:+-t "$LANE_CASE_PATTERN"}'),
    (r"\b(?:mocha|playwright test)(?!\S)", ' ${LANE_CASE:+--grep "$LANE_CASE_PATTERN"}'),
    (r"(?<![\w.])bats(?!\S)", ' --filter "$LANE_CASE_PATTERN"'),
    (r"\bgo test\b|\bgotestsum\b.*?\s--(?!\S)", ' -run "$LANE_CASE_PATTERN"'),
)
# Runners that take patterns, and say nothing of one that matches no file, with the syntax of those.
_TAKES_PATTERNS = (
    (r"\s--test(?!\S)", r"[*?]|\[.+\]|\{.*(?:,|\.\.).*\}|[+@!]\("),
    (r"(?<![\w.-])jest(?!\S)(?!.*--runTestsByPath)|\bplaywright test(?!\S)", r"[][()*?+^$|{}]"),
)


def with_arguments(command: Command, arguments: Sequence[str]) -> Command:
    """Make the arguments a script's "$@". In a list they replace the word `$@`, or else follow its last word."""
    if isinstance(command, str):
        return f"set -- {shlex.join(arguments)}; {command}" if arguments else command
    script = script_index(command)
    if place := next((at for at, word in enumerate(command) if word == "$@" and at != script), None):
        return (*command[:place], *arguments, *command[place + 1 :])
    # The first word after a shell's script becomes $0.
    name = ["sh"] if arguments and script == len(command) - 1 else []
    return (*command, *name, *arguments)


def case_variables(case: str, file: str) -> dict[str, str]:
    """Return LANE_CASE, and the regular expression that selects it in JavaScript, Go and POSIX alike."""
    pattern = re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", case)
    if file.endswith(".go"):
        # Go matches each level of a subtest's name by itself.
        pattern = "^" + pattern.replace("/", "$/^")
    elif file.endswith(".bats"):
        # bats matches the name as the source has it, with its escapes.
        pattern = "^" + re.sub(r'\\\\|\\\$|["`]', r"\\\\?\g<0>", pattern)
    else:
        # The titles of its suites may come before it.
        pattern = f"(^| ){pattern}"
    return {"LANE_CASE": case, "LANE_CASE_PATTERN": f"{pattern}$"}


def arguments_problem(lane: Lane, count: int) -> str | None:
    """Say what to write if the lane's command would ignore this many arguments."""
    command = lane.run
    if isinstance(command, str):
        fixed: str | list[str] = _with_word(command, ' "$@"')
        script = command
    elif at := script_index(command):
        fixed = [*command[:at], _with_word(command[at], ' "$@"'), *command[at + 1 :]]
        script = command[at]
    else:
        return None
    code = _RESETS_ARGUMENTS.split(_SINGLE_QUOTES_OR_COMMENT.sub(r"\1", script))[0]
    if re.search(rf"\$(?:\{{?(?:[@*]|{count}\b)|#)", re.sub(r"\\.", "", code)):
        return None
    return f"its command would ignore the arguments after `--`; write\n{_toml_line(fixed)}"


def case_problem(lane: Lane, root: Path) -> str | None:
    """Say what to write if the lane cannot run one case, or cannot show that it passed."""
    if not lane.junit:
        return (
            "without a report nothing shows that the case ran; have its runner write JUnit to "
            '"$LANE_ARTIFACTS/junit.xml", and write\njunit = "junit.xml"'
        )
    if _mentions(lane, root, "LANE_CASE"):
        return None
    at = None if isinstance(lane.run, str) else script_index(lane.run)
    script = lane.run[at] if at else lane.command
    for place, word in _CASE_WORDS:
        if found := re.search(place, script):
            fixed = script[: found.end()] + word + script[found.end() :]
            break
    else:
        fixed = _with_word(script, ' ${LANE_CASE:+"$LANE_CASE"}')
    return (
        f"its command would ignore the case; write\n{_toml_line(fixed)}\n"
        "or, if a program that it starts reads the variable, end the command with `# reads LANE_CASE`"
    )


def misread_file(lane: Lane, files: Sequence[str], root: Path) -> str | None:
    """Find a file whose name the shell would split, or the test runner would take for a pattern."""
    if not (unusual := [path for path in files if re.search(r"[^\w./-]", path)]):
        return None
    text = "\n".join(shell_texts(lane, root))
    with suppress(ValueError, LookupError, TypeError):
        package = json.loads(_script_text(root / (lane.workdir or ".") / "package.json").encode())
        text = text.replace("npm test", package["scripts"]["test"])
    commands = [each.replace("\\\n", " ") for each in _SEPARATOR.split(text) if _RUNNER.search(each)]
    for command in (each for each in commands if re.search(rf"\s{_FILES}", each)):
        misread = [syntax for runner, syntax in _TAKES_PATTERNS if re.search(runner, command)]
        misread += [] if "IFS=" in text else [r"\s"]
        if found := next((path for path in unusual if any(re.search(each, path) for each in misread)), None):
            return found
    return None


def divides_tests_itself(lane: Lane, root: Path) -> bool:
    """Tell whether a part's runner takes its share by number, so that any part may run any of the files."""
    by_number = bool(lane.part) and _mentions(lane, root, "LANE_SHARD|LANE_INDEX")
    return by_number and not takes_files(lane, root)


def takes_files(lane: Lane, root: Path) -> bool:
    return _mentions(lane, root, "LANE_FILES")


def has_later_check(lane: Lane, root: Path) -> bool:
    """Tell whether a command that may judge what the tests did follows their runner."""
    with_files = [command for command in _SEPARATOR.split(lane.command) if "LANE_FILES" in command]
    if any(re.search("(?i)junit|LANE_ARTIFACTS", command) for command in with_files[:-1]):
        return True
    return any(map(_goes_on_after_runner, shell_texts(lane, root)))


def _goes_on_after_runner(script: str) -> bool:
    commands = _SEPARATOR.split(re.sub(r"(?<![^\s;])#.*", "", script))
    runners = [at for at, each in enumerate(commands) if _RUNNER.search(each) and not _NO_CHECK.match(each)]
    return bool(runners) and not all(map(_NO_CHECK.match, commands[runners[-1] + 1 :]))


def shell_texts(lane: Lane, root: Path) -> list[str]:
    """Return the lane's `run`, and the project's shell scripts that it names."""
    scripts = ((script, _script_text(script)) for script in named_files(lane, root))
    return [
        lane.command,
        *(text for script, text in scripts if script.suffix == ".sh" or re.match(r"#!.*sh\b", text)),
    ]


def named_files(lane: Lane, root: Path) -> Iterator[Path]:
    """List the paths that the words of its `run` may stand for."""
    return (root / folder / word for word in _words(lane.command) for folder in {".", lane.workdir or "."})


def paths_read(command: Command) -> list[str]:
    """List the project paths that a build's command may name, less those that it plainly writes."""
    script = _CURRENT_FOLDER.sub("./", command if isinstance(command, str) else " ".join(command))
    words = _words(script) | set(() if isinstance(command, str) else command)
    # Names with other signs, or in quotes.
    words |= {
        word for found in re.findall(r""""([^"]+)"|'([^']+)'|([^\s;&|()<>]+)""", script) for word in found
    }
    words -= {"", *_WRITTEN.findall(script)}
    folders = {".", *_ENTERED.findall(script)}
    paths = {posixpath.normpath(posixpath.join(folder, word)) for word in words for folder in folders}
    return sorted(path for path in paths if not path.startswith(("/", "../", "!")))


def _words(script: str) -> set[str]:
    return set(re.findall(r"[\w./-]+", script))


def _mentions(lane: Lane, root: Path, variables: str) -> bool:
    """Search a lane's commands, its `env`, and the project's scripts that `run` names."""
    scripts = map(_script_text, named_files(lane, root))
    texts = chain([lane.command, str(lane.prepare), *lane.env.values()], scripts)
    return any(re.search(variables, text) for text in texts)


def _script_text(script: Path) -> str:
    with suppress(OSError):
        if script.is_file() and script.stat().st_size <= _LARGEST_SCRIPT_BYTES:
            return script.read_text(errors="replace")
    return ""


def _with_word(script: str, word: str) -> str:
    """Add a word after the last word with $LANE_FILES, or else to the last command, before any pipe."""
    script = script.rstrip()
    after_files = list(re.finditer(rf"{_FILES}(?:\$\{{\S*\}})?(?![^\s;])(?![^\n(]*\))", script))
    pipe = re.search(r"\s+(?:\|(?!\|)|#\s)[^\n]*\Z", script)
    at = after_files[-1].end() if after_files else pipe.start() if pipe else len(script)
    return script[:at] + word + script[at:]


def _toml_line(command: str | list[str]) -> str:
    if isinstance(command, list) or "'''" in command:
        return f"run = {json.dumps(command, ensure_ascii=False)}"
    if "\n" in command:
        return f"run = '''\n{command}\n'''"
    return f"run = '''{command}'''" if "'" in command else f"run = '{command}'"
