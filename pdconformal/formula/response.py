"""The left-hand side, and the way back from its scale to the column's own units."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import placed
from pdconformal.errors import ConformalError, listing
from pdconformal.formula.columns import Column, kind_of, numbers
from pdconformal.formula.expression import Expression, compiled, is_one_of, new_states
from pdconformal.formula.factor import Factor, Values
from pdconformal.formula.names import column
from pdconformal.formula.r import functions, operators
from pdconformal.formula.table import ColumnTable
from pdconformal.formula.text import numbers_as_text_message

#: A function of the response, and then its constant if it takes one, such as (np.add, 1).
Step = tuple[Any, ...]
_INVERSES: dict[Any, Callable[..., np.ndarray]] = {
    np.add: np.subtract,
    np.multiply: np.divide,
    np.log: np.exp,
    np.log1p: np.expm1,
    np.sqrt: lambda root: np.maximum(root, 0) ** 2,
}


@dataclass(frozen=True)
class Response:
    """What is predicted. Bounds are in the units of `label`: a column, or a derived one."""

    label: Hashable
    derived: bool
    columns: tuple[Hashable, ...]
    steps: tuple[Step, ...] = ()  # from the column to the model's scale
    classes: tuple[Hashable, ...] = ()  # its labels, if it is not a number
    fitted_classes: tuple[int, ...] = ()  # the positions of those that a fitted classifier has
    ordered: bool = False  # whether the order of its classes means something

    @classmethod
    def of(cls, expression: Expression) -> Response:
        tree, labels = expression.tree, tuple(expression.labels)
        if isinstance(tree, ast.BinOp) and all(any(expression.uses(s)) for s in _operands(tree)):
            raise ConformalError(
                f"The left-hand side {expression.text} has several terms, and there can be one "
                f"response. To predict the result of that arithmetic, write I({expression.text})."
            )
        steps = _steps(expression, tree)
        if steps is None or (steps and all(step[0] in (np.add, np.multiply) for step in steps)):
            return cls(expression.text, True, labels)
        return cls(labels[0], False, labels, tuple(steps))

    def apply(self, values: Any) -> np.ndarray:
        """From own units to the model's scale."""
        values = np.asarray(values, dtype=np.float64)
        with np.errstate(all="ignore"):
            for function, *constant in self.steps:
                values = function(values, *constant)
        return values

    def undo(self, values: Any) -> np.ndarray:
        """From the model's scale to own units. It is increasing, so bounds stay bounds."""
        values = np.asarray(values, dtype=np.float64)
        with np.errstate(all="ignore"):
            for function, *constant in reversed(self.steps):
                values = _INVERSES[function](values, *constant)
        return values


class LeftSide:
    """Reads a numeric response from a frame."""

    def __init__(self, expression: Expression, frame: pd.DataFrame) -> None:
        self.response = Response.of(expression)
        columns = {}
        for label in expression.labels:
            series = column(frame, label)
            columns[label], values = Column.learn(series, as_factor=False)
            if not columns[label].is_categorical:
                continue
            kind = kind_of(series)
            if kind != "text":
                columns[label] = Column(label, "number" if kind == "empty" else kind)
            elif not self.response.derived:  # I(answer == "yes") is a number
                levels = columns[label].levels
                cause = numbers_as_text_message(label, values) or (
                    f"Column {label!r} holds text or categories ({listing(levels, 3)}). For label "
                    "sets, use the column as it is, with a classifier or the default model."
                )
                raise ConformalError(f"Prediction intervals need a numeric response. {cause}")
        self.factor = Factor(expression, columns)

    def read(
        self, frame: pd.DataFrame, training: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's response, on the model's scale and in the bounds' units.

        One that cannot be transformed is an error in the `training` rows, and elsewhere is NaN on
        the model's scale.
        """
        table = ColumnTable.read(frame, self.factor.columns)
        present, values = self.evaluate(table, check=training is not None)
        y = placed(self._one_column(values), present)
        if training is not None:
            self.factor.check_defined(present & training & ~np.isfinite(y), frame.index)
        y = np.where(np.isinf(y), np.nan, y)
        return y, np.array(y if self.response.derived else table[self.response.label])

    def evaluate(self, table: ColumnTable, check: bool = False) -> tuple[np.ndarray, Values]:
        """The rows that have a response, and its values. `check` that each row's is its own."""
        factor, present = self.factor, table.has(table.values)
        rows, states = table.where(present), new_states()
        values = factor.evaluate(rows, states)
        if any(states.values()):
            raise ConformalError(
                f"The response {factor.name} learns from the data, so its scale would change "
                "with every refit. Use the column itself, or fixed numbers: I((y - 5) / 2)."
            )
        if check:
            factor.check_row_wise(rows, values, states)
        return present, values

    def _one_column(self, values: Values) -> np.ndarray:
        if isinstance(values, list) and len(values) == 1:
            return values[0]
        if isinstance(values, pd.Categorical) and kind_of(pd.Series(values)) == "logical":
            return numbers(pd.Series(values))
        gives = f"{len(values)} columns" if isinstance(values, list) else "categories"
        raise ConformalError(
            f"Prediction intervals need one numeric response, and {self.factor.name} gives {gives}."
        )


def _operands(node: ast.BinOp | ast.Call) -> list[ast.expr]:
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    return [*node.args, *(k.value for k in sorted(node.keywords, key=lambda k: k.arg != "x"))]


def _steps(expression: Expression, node: ast.expr) -> list[Step] | None:
    """The increasing steps that lead from one column to `node`, or None if it is anything else."""
    if isinstance(node, ast.Name):
        return []
    if not isinstance(node, ast.BinOp | ast.Call):
        return None
    operation = type(node.op) if isinstance(node, ast.BinOp) else expression.function(node)
    operands = _operands(node)
    if is_one_of(operation, (ast.Add, ast.Mult)) and not any(expression.uses(operands[0])):
        operands.reverse()
    if not operands or not any(expression.uses(operands[0])):
        return None
    try:
        with np.errstate(all="ignore"):
            constants = [float(eval(compiled(n), dict(expression.objects))) for n in operands[1:]]
    except Exception:  # not a constant
        return None
    inner, last = _steps(expression, operands[0]), _step(operation, *constants[:1])
    return None if inner is None or last is None or len(constants) > 1 else inner + last


def _step(operation: Any, constant: float | None = None) -> list[Step] | None:
    if constant is None:
        if is_one_of(operation, (functions.identity, operators.number)):
            return []
        if is_one_of(operation, (np.log2, np.log10)):
            return _step(functions.log, 2 if operation is np.log2 else 10)
        if operation is functions.log:
            return [(np.log,)]
        return [(operation,)] if is_one_of(operation, (np.log, np.log1p, np.sqrt)) else None
    if is_one_of(operation, (ast.Add, ast.Sub)):
        return [(np.add, constant if operation is ast.Add else -constant)]
    if is_one_of(operation, (ast.Mult, ast.Div)) and constant > 0:
        return [(np.multiply, constant if operation is ast.Mult else 1 / constant)]
    if operation is functions.log and constant > 1:
        return [(np.log,), (np.multiply, 1 / np.log(constant))]
    if is_one_of(operation, (operators.power, np.power, pow)) and constant == 0.5:
        return [(np.sqrt,)]
    return None
