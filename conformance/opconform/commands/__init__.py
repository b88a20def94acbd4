"""The subcommands. Each file has `configure(parser)` and `main(options)`, and its docstring is its help."""
