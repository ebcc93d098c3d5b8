# The manual as a site. docs/reference/development.md says how to build it.
site_name: pretrain_loader
site_dir: target/manual
strict: true
hooks:
  - tests/manual/hooks.py

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.indexes, navigation.footer, search.highlight]

markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc:
      permalink: true

# Under `strict`, each warning fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

not_in_nav: |
  /figures/
  /repository/

nav:
  - Start here: README.md
  - tutorial.md
  - Guides:
      - guides/README.md
      - guides/tokenize-my-text.md
      - guides/use-my-token-files.md
      - guides/use-my-trainer.md
      - guides/use-my-own-loop.md
      - guides/fine-tune-on-conversations.md
      - guides/read-from-s3.md
      - guides/mix-and-change-sources.md
      - guides/run-under-slurm.md
      - guides/find-what-caused-a-spike.md
      - guides/troubleshooting.md
  - Reference:
      - reference/glossary.md
      - Interfaces:
          - reference/settings.md
          - reference/plan-files.md
          - reference/commands.md
          - reference/planning.md
          - reference/python.md
          - reference/trainers.md
          - reference/library.md
      - Data:
          - reference/data.md
          - reference/formats.md
          - reference/prepare.md
          - reference/conversations.md
          - reference/records.md
          - reference/object-stores.md
          - reference/cache.md
      - What a step holds:
          - reference/ordering.md
          - reference/documents.md
          - reference/lengths.md
          - reference/mixtures.md
          - reference/steering.md
          - reference/peer-orders.md
      - Running:
          - reference/checkpoints.md
          - reference/ranks.md
          - reference/compatibility.md
          - performance.md
      - reference/development.md
  - design.md
