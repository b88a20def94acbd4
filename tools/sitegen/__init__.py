"""Writes the site's generated pages into docs/generated/: the first step of `make site`.

The pages are plain Markdown with blocks of HTML, so the site needs no hook and no plugin of ours.
"""
