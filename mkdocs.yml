site_name: bambi-sas
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  anchors: warn
nav:
  - index.md
  - distribution.md
  - formulas.md
  - recording.md
  - counts.md
  - groups.md
  - surveys.md
  - data.md
  - priors.md
  - predictions.md
  - effects.md
  - charts.md
  - checking.md
  - comparison.md
  - sampling.md
  - warnings.md
  - saving.md
  - many-outcomes.md
  - from-r.md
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
