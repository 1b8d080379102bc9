"""One expression of a formula, compiled once and evaluated on any rows."""

from __future__ import annotations

import ast
import inspect
import operator
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import ContrastsRegistry as contr

from pdconformal.errors import ConformalError
from pdconformal.formula.columns import Column, ColumnValues
from pdconformal.formula.names import CloudPickled, Scope, is_stateful, not_a_column
from pdconformal.formula.r import bases, categories, operators
from pdconformal.formula.r.functions import SUMMARIES, offset
from pdconformal.formula.r.syntax import Source, across_rows_error

States = dict[int, dict[str, Any]]  # what each stateful call has learned
_R_OPERATORS = {
    ":": operators.seq,
    "%in%": operators.is_in,
    "%%": operator.mod,
    "%/%": operator.floordiv,
    "%*%": operator.matmul,
    "@": operator.matmul,
}
_COMPARISONS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}
_FACTORS = (categories.factor, categories.C, categories.relevel, categories.interaction)
_SPLINES = (bases.bs, bases.ns, bases.cr, bases.cc)
_RESCALINGS = (bases.scale, bases.center, bases.standardize, bases.poly)
_MISSING_METHODS = ("isna", "notna", "isnull", "notnull", "fillna")
_BARE_COLUMN = ast.Name("_column0")


def new_states() -> States:
    return defaultdict(dict)


def is_one_of(function: Any, functions: Any) -> bool:
    return any(function is other for other in functions)


def is_built_in(function: Any) -> bool:
    """Whether it is one of this package's versions of an R function."""
    return str(getattr(function, "__module__", "")).startswith(__name__.rpartition(".")[0])


class Expression(CloudPickled):
    """A column, or code that computes values from columns."""

    def __init__(self, text: str, columns: dict[str, Hashable]) -> None:
        self.text, self.columns = text, columns  # the labels, by their safe names in the code
        self.labels = list(columns.values())
        self.tree: ast.expr = _BARE_COLUMN
        self.code: Any = None
        self.objects: dict[str, Any] = {}
        self.vectors: list[str] = []  # the caller's variables that hold a value per row
        self.as_factor: set[Hashable] = set()  # columns used only as categories
        self.columns_it_fills: set[Hashable] = set()  # those whose missing values it tests or fills
        self.runs_user_code = False  # whether it runs code that is not known to work row by row
        self.nested_calls: dict[int, set[int]] = {}  # each stateful call, and those inside it
        self.kept = new_states()  # what stays the same in every refit

    @classmethod
    def of_column(cls, label: Hashable) -> Expression:
        return cls(str(label), {_BARE_COLUMN.id: label})

    @classmethod
    def parse(cls, text: str, scope: Scope) -> Expression:
        source = Source(text, scope)
        if not source.columns:
            raise _not_in_frame(text, list(source.variables.values()), scope)
        if isinstance(source.tree, ast.Name):
            return cls.of_column(source.columns[source.tree.id])
        self = cls(text, source.columns)
        self.objects = source.objects
        self.vectors = [
            name
            for alias, name in source.variables.items()
            if _has_value_per_row(self.objects[alias], scope)
        ]
        self._record_column_uses(source.tree)
        try:
            self.tree = _Rewriter(self, source).visit(source.tree)
            self.code = compiled(self.tree)
        except (SyntaxError, RecursionError) as error:
            raise ConformalError(f"Cannot read {text} in the formula: {error}.") from error
        return self

    @property
    def is_column(self) -> bool:
        return self.code is None

    @property
    def is_plain_factor(self) -> bool:
        """Whether it is factor(x) or C(x), which has a level for each value of a column."""
        call = self.tree
        return (
            isinstance(call, ast.Call)
            and is_one_of(self.function(call), (categories.factor, categories.C))
            and [type(argument) for argument in call.args] == [ast.Name]
            and all(keyword.arg == "_kept" for keyword in call.keywords)
        )

    @property
    def is_offset(self) -> bool:
        return self.function(self.tree) is offset

    def is_rescaling(self, states: States) -> bool:
        """Whether relearning only shifts its columns and mixes them linearly."""
        learned, outermost = [call for call in states if states[call]], len(self.nested_calls) - 1
        return is_one_of(self.function(self.tree), _RESCALINGS) and learned == [outermost]

    def standardising_ddof(self, states: States) -> int | None:
        """1 if it is scale(x) and 0 if it is standardize(x), with no options and a fixed x."""
        call = self.tree
        if not (isinstance(call, ast.Call) and len(call.args) == 1 and self.is_rescaling(states)):
            return None
        if any(keyword.arg != "_state" for keyword in call.keywords):
            return None
        return {bases.scale: 1, bases.standardize: 0}.get(self.function(call))

    def function(self, node: ast.AST) -> Any:
        """The function that a node calls, if it is a call by name."""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            return self.objects.get(node.func.id)
        return None

    def uses(self, node: ast.AST) -> Iterator[ast.Name]:
        """Every mention of a column within a node."""
        return (n for n in ast.walk(node) if isinstance(n, ast.Name) and n.id in self.columns)

    def _record_column_uses(self, tree: ast.expr) -> None:
        as_factor: list[ast.expr] = []
        for node in ast.walk(tree):
            function = self.function(node)
            if isinstance(node, ast.Call):
                as_factor += node.args if is_one_of(function, _FACTORS) else []
                self.runs_user_code |= not (is_built_in(function) or isinstance(function, np.ufunc))
            tests = isinstance(node, ast.Attribute) and node.attr in _MISSING_METHODS
            if tests or is_one_of(function, (pd.isna, pd.notna, np.isnan)):
                self.columns_it_fills |= {self.columns[name.id] for name in self.uses(node)}
        otherwise = {self.columns[name.id] for name in self.uses(tree) if name not in as_factor}
        self.as_factor = set(self.labels) - otherwise

    def evaluate(
        self,
        columns: Mapping[Hashable, Column],
        data: Mapping[Hashable, ColumnValues],
        states: States,
    ) -> Any:
        """Run the code. Stateful calls learn if their entry in `states` is empty."""
        names = {alias: columns[k].series(data[k]) for alias, k in self.columns.items()}
        if self.is_column:
            return names[_BARE_COLUMN.id]
        names["_context"] = {label: names[alias] for alias, label in self.columns.items()}
        names.update(self.objects, _states=states, _kept=self.kept, _columns=columns)
        try:
            with np.errstate(all="ignore"):
                return eval(self.code, names)
        except ConformalError as error:
            raise ConformalError(f"In {self.text}: {error}") from error
        except Exception as error:
            cause = str(error).rstrip(".")
            if re.search("truth value of a Series|not '?Series|convert the series", cause):
                cause += ". Code gets whole columns: use ifelse(), or x.apply(f) for one at a time"
            raise ConformalError(f"Cannot evaluate {self.text}: {cause}.") from error


def compiled(node: ast.expr) -> Any:
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")


def _has_value_per_row(value: Any, scope: Scope) -> bool:
    if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
        return len(value) == len(scope.frame)
    return isinstance(value, pd.Series | pd.DataFrame)


def _not_in_frame(text: str, variables: list[str], scope: Scope) -> ConformalError:
    data = [name for name in variables if not callable(scope.captured[name])]
    if not data and text.isidentifier():
        return not_a_column(scope.frame, text)
    if not data:
        hint = " To compare, write == and not =." if "=" in text else ""
        return ConformalError(f"{text} uses no column of the frame, so it is not a term.{hint}")
    if isinstance(scope.captured[data[0]], pd.DataFrame):
        return ConformalError(
            f"In place of {text}, name the column alone: it comes from the frame."
        )
    return ConformalError(
        f"{not_a_column(scope.frame, data[0])} Your variable of that name cannot "
        "stand in, since row-wise values come from the frame: add it with df.assign(...)."
    )


def _takes_days(function: Any) -> bool:
    """Whether it works on numbers. A function of the user's or of pandas is given dates."""
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return (
        is_built_in(function) or isinstance(function, np.ufunc) or package in ("numpy", "builtins")
    )


def _counts_levels(call: ast.Call, function: Any) -> bool:
    """Whether it is R's contr.sum(3). formulaic's contr.treatment(3) names the base level."""
    if not call.args or type(getattr(call.args[0], "value", None)) is not int:
        return False
    if len(call.args) + len(call.keywords) > 1:
        return function is contr.treatment
    return is_one_of(function, (contr.sum, contr.helmert, contr.poly))


class _Rewriter(ast.NodeTransformer):
    """Rewrite a syntax tree so that operators follow R and stateful calls get their state."""

    def __init__(self, expression: Expression, source: Source) -> None:
        self.expression, self.source = expression, source
        self.in_knots = False

    def constant(self, value: Any) -> ast.expr:
        alias = f"_object{len(self.expression.objects)}"
        self.expression.objects[alias] = value
        return ast.Name(alias, ast.Load())

    def call(self, function: Any, *arguments: ast.expr) -> ast.Call:
        return ast.Call(self.constant(function), list(arguments), [])

    def number(self, node: ast.expr) -> ast.expr:
        return self.call(operators.number, node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        symbol = self.source.symbols.get(node)
        left, right = self.visit(node.left), self.visit(node.right)
        if symbol != "%in%":
            left, right = self.number(left), self.number(right)
        if symbol or isinstance(node.op, ast.Pow):
            return self.call(_R_OPERATORS[symbol] if symbol else operators.power, left, right)
        return ast.BinOp(left, node.op, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not | ast.Invert):
            return self.call(operators.negate, operand)
        return ast.UnaryOp(node.op, self.number(operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        join = operators.both if isinstance(node.op, ast.And) else operators.either
        return reduce(lambda a, b: self.call(join, a, b), map(self.visit, node.values))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        names = [_COMPARISONS.get(type(op).__name__) for op in node.ops]
        if None in names:
            return node
        sides = [node.left, *node.comparators]
        tests = [
            self.call(operators.compare, ast.Constant(name), *sides[i : i + 2])
            for i, name in enumerate(names)
        ]
        return reduce(lambda a, b: self.call(operators.both, a, b), tests)

    def visit_as_dates(self, node: ast.expr) -> ast.expr:
        """Visit a node for Python's own code, which expects a date column as dates, not days."""
        if isinstance(node, ast.Name) and node.id in self.expression.columns:
            label = self.constant(self.expression.columns[node.id])
            column = ast.Subscript(ast.Name("_columns", ast.Load()), label, ast.Load())
            return self.call(Column.calendar, column, node)
        return self.visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        value = node.value
        if node.attr == "dt" and isinstance(value, ast.BinOp):  # (end - start).dt.days
            value.left = self.visit_as_dates(value.left)
            value.right = self.visit_as_dates(value.right)
        else:
            node.value = self.visit_as_dates(value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else []
        if len(indices) == 2 and getattr(indices[0], "value", None) is ...:
            return self.call(
                operators.select_columns, self.visit(node.value), self.visit(indices[1])
            )
        if not indices and is_built_in(self.expression.function(node.value)):
            raise ConformalError(
                f"In {self.expression.text}, [ ] could count from 1, as in R, or from 0. Ask for "
                "just the values you want, as in quantile(x, c(0.25, 0.5)); for a column, [, 1]."
            )
        self.generic_visit(node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        expression = self.expression
        function, earlier = expression.function(node), set(expression.nested_calls)
        on_columns = any(expression.uses(node))
        if is_one_of(function, SUMMARIES.values()) and on_columns and not self.in_knots:
            raise across_rows_error(expression.text)
        if function is offset and node is not self.source.tree:
            raise ConformalError(f"In {expression.text}, offset() must be a term of its own.")
        if _counts_levels(node, function):
            node.func, node.args = self.constant(categories.coding), [node.func, *node.args]
        visit = self.visit if _takes_days(function) else self.visit_as_dates
        node.func, node.args = self.visit(node.func), [visit(a) for a in node.args]
        for keyword in node.keywords:
            if is_built_in(function) and keyword.arg:  # R accepts the start of a name: deg=2
                known = inspect.signature(function).parameters
                starts = [name for name in known if name.startswith(keyword.arg)]
                keyword.arg = starts[0] if len(starts) == 1 else keyword.arg
            learned = is_one_of(function, _SPLINES) and keyword.arg != "x"
            if learned and any(expression.uses(keyword.value)):
                self.in_knots = True
                value = self.visit(keyword.value)
                self.in_knots = False
                keyword.value = self.with_state(self.call(bases.remember, value), set())
            else:
                keyword.value = visit(keyword.value)
        if isinstance(function, np.ufunc) and {"d->d", "dd->d"} & set(function.types):
            node.args = [self.number(argument) for argument in node.args]
        return self.with_state(node, set(expression.nested_calls) - earlier)

    def with_state(self, node: ast.Call, inner: set[int]) -> ast.Call:
        function, key = self.expression.function(node), len(self.expression.nested_calls)
        if not (is_built_in(function) or is_stateful(function)):
            return node
        parameters = inspect.signature(function).parameters
        for parameter, store in ("_state", "_states"), ("_kept", "_kept"):
            if parameter in parameters:
                self.expression.nested_calls[key] = inner
                state = ast.Subscript(ast.Name(store, ast.Load()), ast.Constant(key), ast.Load())
                node.keywords.append(ast.keyword(parameter, state))
        if "_context" in parameters:
            node.keywords.append(ast.keyword("_context", ast.Name("_context", ast.Load())))
        return node
