"""Why a source cannot be run."""


class UnavailableError(RuntimeError):
    """Something that the kernels need is missing from this machine."""


class BuildError(RuntimeError):
    """The source has an error, or a construct that the emulation lacks."""
