site_name: pdconformal
site_description: Conformal prediction intervals from R-style formulas, as a pandas accessor
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [stylesheets/manual.css]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight]
nav:
  - Guide:
      - First intervals: index.md
      - Choosing a method: guide/methods.md
      - Where intervals miss: guide/coverage.md
      - Looking into a fit: guide/inspection.md
      - Formulas and data: guide/formulas.md
      - Your own model: guide/models.md
      - Clusters, drift and copies: guide/exchangeability.md
      - Chances and quantiles: guide/distributions.md
      - Classes: guide/classes.md
      - Forecasts: guide/forecasts.md
      - Comparing choices: guide/studies.md
      - Charts: guide/charts.md
      - Saving a fit: guide/saving.md
      - With scikit-learn: guide/scikit-learn.md
      - From MAPIE or R: guide/coming-from.md
  - Reference:
      - Methods and guarantees: reference/methods.md
      - Proofs: reference/proofs.md
      - Checks: reference/checks.md
      - Forecast intervals: reference/forecasts.md
      - Formula syntax: reference/formulas.md
      - What models receive: reference/models.md
      - Exact solvers: reference/solvers.md
      - Limits: reference/limits.md
      - File format: reference/file-format.md
      - Benchmarks: reference/benchmarks.md
      - API: api.md
  - Architecture: architecture.md
  - Changelog: changelog.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            force_inspection: true # the shared options are written into docstrings on import
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
