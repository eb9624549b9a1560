# `make docs` builds the manual into build/site. Neither the build nor the site contacts another host.
site_name: evrun
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site also works from a folder, without a server

# To add a page, add its line here. Its first heading is its title. The build fails if a page is missing.
nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - Python:
          - guides/connecting.md
          - guides/running-operations.md
          - guides/plans.md
          - guides/graphs.md
          - guides/shared-memory.md
          - guides/failures.md
      - Images and video:
          - guides/command-line.md
          - guides/model-inputs.md
          - guides/cameras.md
          - guides/pipelines.md
          - guides/models.md
          - guides/network-cameras.md
          - guides/recordings.md
      - Daemons and boards:
          - guides/running-a-daemon.md
          - guides/daemon-cameras.md
          - guides/live-page.md
          - guides/sharing.md
          - guides/access.md
          - guides/deployment.md
          - guides/containers.md
          - guides/many-boards.md
          - guides/board.md
          - guides/qualify.md
      - repository/examples/README.md
  - Reference:
      - Python API:
          - reference/api/evrun.md
          - reference/api/sync.md
          - reference/api/media.md
          - reference/api/errors.md
      - Operations:
          - reference/operations/index.md
          - reference/operations/preproc.md
          - reference/operations/transforms.md
          - reference/operations/infer.md
          - reference/operations/heads.md
          - reference/operations/box-decode.md
          - reference/operations/box-profiles.md
          - reference/operations/box-checks.md
          - reference/operations/superpoint.md
          - reference/operations/argmax.md
          - reference/operations/features.md
          - reference/operations/tracker.md
          - reference/operations/depth.md
          - reference/operations/histogram.md
          - reference/operations/value-histogram.md
          - reference/operations/columns.md
      - reference/tensors.md
      - reference/image-files.md
      - reference/video.md
      - reference/pipelines.md
      - reference/models.md
      - reference/commands.md
      - reference/settings.md
      - reference/monitoring.md
      - reference/grpc.md
      - gRPC messages: repository/proto/evrun/v1.md
      - reference/qualification.md
      - reference/tested.md
      - reference/glossary.md
  - performance.md
  - under-load.md
  - Contributing:
      - contributing/architecture.md
      - contributing/isolation.md
      - contributing/adding-an-operation.md
      - contributing/checks.md
      - contributing/kernel-notes.md
      - contributing/porting.md
  - repository/CHANGELOG.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/
exclude_docs: |
  *.py
  __pycache__/

hooks:
  - docs/repository_files.py

theme:
  name: material
  font: false  # the default loads web fonts
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that a git host gives to headings, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [runtime, kernels]
          options:
            preload_modules: [evkernels]
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            line_length: 88
