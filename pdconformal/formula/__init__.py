"""From a formula and a frame to arrays.

    names, capture     what a name stands for: a column, or one of the caller's variables
    syntax, terms      text -> expressions -> terms, by Python's parser and formulaic's
    columns, text      a frame's columns -> clean arrays
    functions, categories, bases, order      what a formula can call
    expression, factor, response, matrix     clean arrays -> y and X
    design             all of it, in order

This is the only part of the package that imports formulaic.
"""

from pdconformal.formula.capture import caller_namespace
from pdconformal.formula.columns import labels, numbers
from pdconformal.formula.design import Design, Table
from pdconformal.formula.matrix import Basis, Learner
from pdconformal.formula.names import column
from pdconformal.formula.response import Response

__all__ = [
    "Basis",
    "Design",
    "Learner",
    "Response",
    "Table",
    "caller_namespace",
    "column",
    "labels",
    "numbers",
]
