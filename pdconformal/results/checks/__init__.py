"""A result's checks of its own assumptions. docs/reference/checks.md has the tests and levels.

Start at `of_result`, which runs them all. `duplicates`, `clusters`, `later_rows`, `unfamiliar` and
`low_coverage` can withdraw the guarantee, for any kind of response. `advice` cannot.
"""
