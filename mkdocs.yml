site_name: shiftgraph
site_dir: build/site
strict: true
use_directory_urls: false  # so that the pages also work as local files
theme:
  name: readthedocs
  highlightjs: false  # it would load from a CDN
hooks:
  - .ci/docs_hooks.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [.ci/docs_hooks.py:SplitSharedParameters]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - concepts.md
      - factory.md
      - hospital.md
      - survey.md
  - How to:
      - data.md
      - workbench.md
      - answers.md
      - report.md
      - evaluation.md
      - updating.md
      - serving.md
      - deployment.md
      - gpu.md
      - fine-tuning.md
  - Reference:
      - commands.md
      - api.md
      - methods.md
      - papers.md
      - benchmarks.md
      - development.md
      - changelog.md
