"""From a formula and a frame to arrays. This is the only package that imports formulaic.

names, capture      what a name stands for: a column, or one of the caller's variables
terms, expression   text to terms, by formulaic's parser; each expression, by Python's
r/                  R's syntax, operators and functions
columns, text       a frame's columns as clean arrays, and text that is not meant as categories
conversions, row_numbers    advice for numbers kept as text; columns that `.` leaves out
gaps, odd_rows      rows that lack a predictor, and new rows for which a term fails
factor, response, matrix    clean arrays to y and X
relearning, quantiles       what each refit learns again
design              all of it, in order
"""

from pdconformal.formula.capture import caller_namespace
from pdconformal.formula.columns import labels, numbers
from pdconformal.formula.design import Design
from pdconformal.formula.names import column
from pdconformal.formula.response import Response

__all__ = ["Design", "Response", "caller_namespace", "column", "labels", "numbers"]
