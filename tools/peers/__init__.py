"""`make peers`: judges other kernel libraries through their example ports.

A library's failed clause is a finding, and causes/ says why it fails. The command fails where a
library did not run, a finding has no cause, or a cause no longer shows.
"""
