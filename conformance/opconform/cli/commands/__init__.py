"""The subcommands. Each has `configure(parser)`, `main(options)` and its help as docstring.

One that writes results also has `forget(words)`, which removes the last run's when the command line
is wrong.
"""
