site_name: lrl
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false

nav:
  - index.md
  - estimators.md
  - files.md
  - distributions.md
  - families.md
  - trees.md
  - time.md
  - evaluation.md
  - embedding.md
  - walkthrough.md
  - command-line.md
  - report.md
  - method.md
  - toolkit.md
  - components.md
  - scale.md
  - plugins.md
  - benchmarks.md
  - api.md
  - changelog.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            members_order: source
