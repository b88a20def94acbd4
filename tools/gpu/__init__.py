"""`make gpu`: the checks that need a GPU, in steps with a time limit. It installs nothing.

A step is a set of parts, such as one op's clauses. Its report, reports/recorded/gpu/STEP.json, is
rewritten as each part ends. A step that was cut short goes on from there when it is run again.
"""
