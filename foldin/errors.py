"""Failures that a caller can act on. Each message names the cause and, where it can, the next step."""

# Exit codes of the commands.
MISTAKE = 2  # as for a wrong flag: the same command would fail again
TRY_AGAIN = 75  # EX_TEMPFAIL


class FoldinError(Exception):
    """`field` is the place in the caller's input that is at fault, such as `[3].features.brand`."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class InvalidInput(FoldinError, ValueError):
    """A value that is malformed or makes no sense."""


class TooLarge(FoldinError):
    """Input past a limit on size."""


class NotFound(FoldinError):
    """An id that names nothing."""


class Conflict(FoldinError):
    """A write that contradicts what is stored."""


class Unavailable(FoldinError):
    """Something needed is out of reach for now; trying again may work."""


class Refused(FoldinError):
    """A refusal that only HTTP has a word for."""

    def __init__(self, status: int, message: str, field: str | None = None, retry_after: int = 1) -> None:
        super().__init__(message, field)
        self.status, self.retry_after = status, retry_after


class UnreadableFormat(FoldinError):
    """Stored bytes that this version of foldin cannot read."""


class RejectedModel(FoldinError):
    """Training diverged or collapsed, so its result is not published."""
