"""The mark on a command that a person attends."""


class Attended(str):
    """A script that gets the user's terminal in place of the log."""

    __slots__ = ()
