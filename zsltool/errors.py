"""The failures that a user can cause. Each message names the cause and what mends it."""


class ZslError(Exception):
    """Bad data or a failed run."""

    exit_status = 1


class UsageError(ZslError):
    """A wrong option or setting."""

    exit_status = 2


def first_line(error: BaseException) -> str:
    """A library's error, short enough to stand inside a message."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}".removesuffix(": ")
