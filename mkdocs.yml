site_name: rba-fairness
site_description: Find and remove the bias that models add to their data.
# The pages then open from a folder, with no server.
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    primary: blue grey

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            filters: public

markdown_extensions:
  - admonition
  - attr_list
  - mkdocs-click
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

nav:
  - Start: index.md
  - Tutorials:
      - Lending: tutorial-lending.md
      - Hiring: tutorial-hiring.md
      - Images: tutorial-images.md
  - How-to guides:
      - your-scores.md
      - strata.md
      - rankings.md
      - continuous.md
      - compare.md
      - balance.md
      - language.md
      - serving.md
      - deploying.md
      - monitor.md
      - export.md
      - python.md
      - sklearn.md
      - pytorch.md
      - did.md
      - did-pixels.md
      - vsrl.md
  - Explanation:
      - requirements.md
      - metrics.md
      - report.md
      - rule.md
      - solver.md
      - checker.md
      - fairlearn.md
      - performance.md
      - datasets.md
      - did-measurements.md
      - papers.md
      - architecture.md
  - Reference:
      - Commands: reference-commands.md
      - Python: reference-python.md
      - columns.md
      - formats.md
      - glossary.md
