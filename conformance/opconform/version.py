"""Here and not in the package's metadata, which a checkout that is not installed lacks."""

VERSION = "0.1.0"
