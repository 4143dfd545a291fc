site_name: bambi-sas
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  anchors: warn
nav:
  - index.md
  - from-r.md
  - Building a model:
      - formulas.md
      - distribution.md
      - recording.md
      - counts.md
      - groups.md
      - surveys.md
      - priors.md
      - data.md
  - Using a fit:
      - predictions.md
      - effects.md
      - charts.md
      - checking.md
      - comparison.md
      - warnings.md
  - Sharing it:
      - saving.md
      - export.md
      - many-outcomes.md
  - sampling.md
  - performance.md
  - validation.md
  - api.md
  - architecture.md
  - credits.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_source: false
