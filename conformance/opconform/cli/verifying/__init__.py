"""The worker in which `opconform verify` runs the user's two files."""
