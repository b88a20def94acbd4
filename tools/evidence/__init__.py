"""Runs the catalogues of faulty and legal ports, and writes reports/evidence.json.

A faulty port is stopped at its first failure. A clause's inputs do not depend on which clauses ran
before it, so the one likeliest to fail goes first, except where the fault is in a port's state.
What an earlier report found on the same sources is kept, and not run again.
"""
