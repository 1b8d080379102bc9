"""From a formula and a frame to arrays. This is the only package that imports formulaic.

`design.py` runs the steps in order:

1. Read the text. `terms` does the algebra of terms, and `expression` compiles each factor's code,
   with R's syntax and functions from `r/`. `names` says what a name stands for.
2. Read the frame. `columns` makes clean arrays. `table` holds them, and says what happens to a row
   that lacks one.
3. Build y and X. `response` and `classes` read the left-hand side, `factor` evaluates each factor
   on the right, and `matrix` lays out the columns.
4. Learn again in each refit: `relearning`, with `encoder` and `quantiles`.

The rest recognise data that is not what it seems: `text`, `levels` and `misread_files`.
"""

from pdconformal.formula.columns import labels, numbers
from pdconformal.formula.design import Design
from pdconformal.formula.names import caller_namespace, column
from pdconformal.formula.response import Response

__all__ = ["Design", "Response", "caller_namespace", "column", "labels", "numbers"]
