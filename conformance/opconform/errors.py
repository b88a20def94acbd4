"""The errors that several layers raise."""


class UsageError(ValueError):
    """A port, file or option that cannot be used. The command line exits with 2."""


class MemoryShortage(UsageError):
    """The memory that the suite shares with a port cannot be had, which is no fault of the port."""


class NotJudged(AssertionError):
    """No element is known to be wrong, but some lie where the contract gives no result."""
