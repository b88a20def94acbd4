"""The suite as files, for hardware with no Python.

`export` writes each clause's calls and a `manifest`. The porter runs them anywhere, and `check`
judges the outputs against the saved inputs.
"""
