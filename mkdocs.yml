# Build with `make site` or `make serve`. They first write docs/generated/, and the navigation
# from tools/sitegen/navigation.py.
INHERIT: docs/generated/.nav.yml

site_name: opconform
site_description: A spec and conformance suite for tensor kernels
use_directory_urls: false # so that pages open from disk

not_in_nav: |
  /generated/clauses/
  /generated/coverage/
  /blind-spots.md
  /coverage-summary.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# A web font, or a repo_url, would make each page ask another host.
theme:
  name: material
  font: false
  favicon: assets/icon.svg
  icon:
    logo: material/approximately-equal-box
  features: [content.code.copy, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: white
      toggle: { icon: material/weather-night, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: black
      toggle: { icon: material/weather-sunny, name: Switch to light }

plugins:
  - search:
      separator: '[\s\-.,:;()\[\]/]+' # so that each half of a clause's id is a word
  - offline

extra:
  generator: false
  # With no script of this name, the offline plugin would fetch one from another host.
  # These load before the theme's own script.
  polyfills: [assets/iframe-worker.js, assets/search.js]

extra_css: [generated/report.css, generated/coverage.css, assets/site.css]
extra_javascript: [generated/coverage.js, assets/downloads.js, assets/scrolling.js]

markdown_extensions:
  - admonition
  - attr_list
  - tables
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: { base_path: [docs], check_paths: true }
