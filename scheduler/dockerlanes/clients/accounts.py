"""Looks up `user` in an image's /etc/passwd and /etc/group."""

from collections.abc import Awaitable, Callable

from dockerlanes.util.errors import SetupError

# Returns the text of a file in the image, which is empty if there is no such file.
ReadFile = Callable[[str], Awaitable[str]]
DATABASES = {"user": "/etc/passwd", "group": "/etc/group"}


async def numeric_id(kind: str, name: str, read: ReadFile) -> int:
    """Return the id of a user or a group. The image is read only for a name that is not a number."""
    if name.isdecimal():
        return int(name)
    if not (fields := _entry(await read(DATABASES[kind]), name)):
        raise SetupError(f"the image has no {kind} {name!r}")
    return int(fields[2])


async def user_and_group_ids(user_and_group: str, read: ReadFile) -> tuple[int, int]:
    """Resolve USER[:GROUP] as Docker does: the default group is the user's own, or else 0."""
    user, _, group = user_and_group.partition(":")
    uid = await numeric_id("user", user, read)
    if group:
        return uid, await numeric_id("group", group, read)
    fields = _entry(await read(DATABASES["user"]), user)
    return uid, int(fields[3]) if fields and fields[3].isdecimal() else 0


def _entry(database: str, name_or_id: str) -> list[str] | None:
    # The extra colon gives a fourth field to a group without a list of members.
    entries = (f"{line}:".split(":") for line in database.splitlines())
    valid = (fields for fields in entries if len(fields) > 3 and fields[2].isdecimal())
    return next((fields for fields in valid if name_or_id in (fields[0], fields[2])), None)
