"""The failures that a user can cause. Each message names the cause and what mends it."""


class ZslError(Exception):
    """Bad data or a failed run."""

    exit_status = 1


class UsageError(ZslError):
    """A wrong option or setting."""

    exit_status = 2
