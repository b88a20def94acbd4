"""The error for anything the user can put right."""


class UsageError(ValueError):
    """A port, file or option that cannot be used. The command line exits with 2."""
