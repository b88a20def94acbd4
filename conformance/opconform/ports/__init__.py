"""Ways to call a port.

`port.Port` lays each call out in an `arena`. An `executor` then runs the kernel on that memory,
in a `worker` process unless a test asks for this one.
"""
