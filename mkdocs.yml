site_name: pdconformal
site_description: Conformal prediction intervals from R-style formulas, as a pandas accessor
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy]
extra_css: [stylesheets/manual.css]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight]
nav:
  - Which method?: index.md
  - Formulas: formulas.md
  - Models: models.md
  - Methods and guarantees: methods.md
  - Exact solvers: solvers.md
  - Rows that are not exchangeable: exchangeability.md
  - Predictive distributions: distributions.md
  - Classes: classes.md
  - Forecasts: forecasts.md
  - Displays: displays.md
  - Studies: studies.md
  - Saving a fit: saving.md
  - With scikit-learn: scikit-learn.md
  - Performance: performance.md
  - Limits: limits.md
  - From MAPIE or R: coming-from.md
  - API reference: api.md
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
