"""The exceptions, which are for bad input and a broken environment. A lane's outcome is a value."""


class DockerlanesError(Exception):
    """An error whose message is shown to the user as it is, with no traceback."""

    exit_code = 3


class InputError(DockerlanesError):
    """Bad usage, a bad registry or a missing input."""

    exit_code = 2


class EngineError(DockerlanesError):
    """Docker or the cluster refused a request."""


class EngineLostError(EngineError):
    """Docker or the cluster does not answer."""


class StoreError(DockerlanesError):
    """Results could not be stored."""


class SetupError(DockerlanesError):
    """Something that a build or an attempt depends on failed. It ends that job, not the run."""

    exit_code = 1


class RefusedError(EngineError):
    """The server answered, with an error."""

    def __init__(self, server: str, action: str, status: int, explanation: str, reason: str = "") -> None:
        super().__init__(f"{server} could not {action}: {explanation or status}")
        self.status = status
        self.explanation = explanation
        # Kubernetes' name for the error, such as AlreadyExists.
        self.reason = reason
