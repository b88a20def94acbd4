"""How a kernel is timed, here and in the benchmark of `refops`."""
