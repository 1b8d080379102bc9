"""A result's checks of its own assumptions. docs/exchangeability.md gives the tests and levels.

`duplicates`, `clusters`, `later_rows` and `shortfall` can withdraw the guarantee, and know nothing
of the kind of response. `intervals` gathers their evidence for a result, and adds its own advice.
"""
