"""A result's checks of its own assumptions. docs/reference/checks.md has the tests and levels.

Start at `of_result`, which runs them all. `duplicates`, `clusters`, `later_rows`, `unfamiliar` and
`check_coverage` can withdraw the guarantee. The checks of evenness and range only advise.
"""
