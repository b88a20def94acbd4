"""The subcommands. Each has `configure(parser)`, `main(options)` and its help as docstring."""
