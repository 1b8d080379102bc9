"""Turn one expression, such as `log(Sepal.Length)^2`, into a Python syntax tree.

Python's parser does the work. Beforehand each name is swapped for a safe one, so a column's
label is never read as code, and R's operators are written as Python's.
"""

from __future__ import annotations

import ast
import builtins
import keyword
import re
from collections.abc import Hashable
from typing import Any, TypeGuard

import pandas as pd

from pdconformal.errors import ConformalError, suggestion
from pdconformal.formula.names import Scope, not_a_column
from pdconformal.formula.r.functions import (
    ACROSS_ROWS,
    ALTERNATIVES,
    CONTRASTS,
    DEFAULTS,
    FUNCTIONS,
    LITERALS,
    METHODS_OVER_TIME,
    MODULES,
    OVER_TIME,
)

_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f\s])"
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
TOKEN = re.compile(
    rf"""(?P<quoted>`[^`]*`)
    |(?P<q>Q\(\s*(?:{_STRING})\s*\))
    |(?P<string>r?(?:{_STRING}))
    |(?P<name>(?:[A-Za-z]+::)?\.?{_LETTER}(?:{_LETTER}|[0-9.])*)
    |(?P<number>(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<space>(?:\s|\#.*)+)
    |(?P<operator>%(?:in|/|\*|)%|&&|\|\||\*\*|//|[=!<>]=|.)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"""\\([\\'"abfnrtvxNuU0-7])?""")
_PYTHON_SPELLING = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not"}
# Python has no operators with the precedence of these, so they are parsed as `@` and regrouped.
_PRECEDENCE = {":": 2, "%in%": 1, "%%": 1, "%/%": 1, "%*%": 1, "@": 0}
_PRODUCTS = (ast.Mult, ast.Div, ast.Mod, ast.FloorDiv, ast.MatMult)
# As values of these arguments, T and F are logical even if a column or a variable has that name.
_LOGICAL_ARGUMENTS = r"raw|intercept|center|scale|right|include\.lowest|labels|ordered"
_METHODS = frozenset(dir(pd.Series))


def across_rows_error(text: str) -> ConformalError:
    return ConformalError(
        f"{text} depends on the other rows, so a row's interval would change with the rows "
        "predicted alongside it. Use center(x) or scale(x), which remember what they learned in "
        "training, or a fixed number, or compute it as a column of the frame first."
    )


class OverTimeError(ConformalError):
    """A term that needs the rows' order in time."""


def _over_time(text: str) -> ConformalError:
    return OverTimeError(
        f"{text} depends on the order of the rows in time. For a time series, use "
        'df.conformal.forecast("y ~ lag(y, 1) + trend() + season()", time=...). Only there can a '
        "formula look back, and it does so with lag(), as in I(lag(y, 1) - lag(y, 2))."
    )


def _bound_names(words: list[str]) -> set[str]:
    """The variables of lambdas and comprehensions."""
    found = re.findall(r"(?:^| )(?:lambda|for) (\w+(?: , \w+)*) (?::|in) ", " ".join(words))
    return {name for names in found for name in names.split(" , ")}


def _string_value(literal: str) -> str:
    r"""The text of a quoted string. An unknown escape, as in "\d", stays, and gives no warning."""
    if not literal.startswith("r"):
        literal = _ESCAPE.sub(lambda match: match[0] if match[1] else r"\\", literal)
    return ast.literal_eval(literal)


def _is_product(node: ast.expr) -> TypeGuard[ast.BinOp]:
    return isinstance(node, ast.BinOp) and isinstance(node.op, _PRODUCTS)


class Source(ast.NodeTransformer):
    """An expression's tree, with the columns and the objects that its safe names stand for."""

    def __init__(self, text: str, scope: Scope) -> None:
        self.text = text
        self.columns: dict[str, Hashable] = {}
        self.objects: dict[str, Any] = {}
        self.variables: dict[str, str] = {}  # the objects that are the caller's, by their names
        self._scope = scope
        self.symbols: dict[ast.expr, str] = {}  # which of `_PRECEDENCE` each `@` stands for
        self._symbol_at: dict[int, str] = {}
        try:
            self.tree = self.visit(ast.parse(self._to_python(), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, UnicodeError) as error:
            raise ConformalError(
                f"Cannot read {text} in the formula. Check its brackets, commas and quotes."
            ) from error

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """Regroup a run of products: Python reads `a * b %% c` from the left, and R does not."""
        if not _is_product(node):
            return self.generic_visit(node)
        run = [node]
        # A left operand that starts later than its parent is in brackets, and ends the run.
        while _is_product(run[0].left) and run[0].left.col_offset == node.col_offset:
            run.insert(0, run[0].left)
        for link in run:
            if isinstance(link.op, ast.MatMult):
                at = max(at for at in self._symbol_at if at < link.right.col_offset)
                self.symbols[link] = self._symbol_at[at]
        operands = [self.visit(run[0].left), *(self.visit(link.right) for link in run)]
        while run:
            tightest = max(run, key=lambda link: _PRECEDENCE[self.symbols.get(link, "@")])
            i = run.index(tightest)
            tightest.left, tightest.right = operands[i : i + 2]
            operands[i : i + 2] = [run.pop(i)]
        return operands[0]

    def _to_python(self) -> str:
        tokens = [(m.lastgroup, m[0]) for m in TOKEN.finditer(self.text) if m.lastgroup != "space"]
        words = ["", "", *(word for _, word in tokens), ""]
        code, brackets = "(", ["("]
        local = _bound_names(words)
        in_lambda = False
        for i, (kind, word) in enumerate(tokens):
            earlier, before, _, after = words[i : i + 4]
            if kind in ("quoted", "q"):
                name = word[1:-1] if kind == "quoted" else _string_value(word[2:-1].strip())
                word = self._column(name)
            elif kind == "string":
                word = ascii(_string_value(word))
            elif kind == "number":
                word = word.removesuffix("L")
            elif kind == "name":
                if after == "=":
                    word = word.replace(".", "_") + ("_" if keyword.iskeyword(word) else "")
                elif (
                    word in ("T", "F")
                    and before == "="
                    and re.fullmatch(_LOGICAL_ARGUMENTS, earlier)
                ):
                    word = str(word == "T")
                elif word in ("lambda", "for") and after in local:
                    in_lambda = word == "lambda"
                elif word[0] == "." and before.endswith((")", "]", "`", "'", '"')):
                    if word[1:] in METHODS_OVER_TIME:  # any other attribute stays as it is
                        raise _over_time(self.text)
                elif word.partition(".")[0] not in local:
                    word = self._name(word.rpartition("::")[2], called=after == "(")
            elif word + after == "[,":  # R's m[, 1:2] is read as m[..., 1:2], with R's colon
                brackets.append("(")
                word = "[..."
            elif word in "([{":
                brackets.append(word)
            elif word in ")]}":
                brackets = brackets[:-1] or ["("]
            elif word == ":" and (in_lambda or brackets[-1] != "("):
                in_lambda = False
            elif word in _PRECEDENCE:
                self._symbol_at[len(code)], word = word, "@"
            elif word == "$":
                raise ConformalError(
                    f"Write {after} for {before}${after}: the columns come from the frame."
                )
            code += _PYTHON_SPELLING.get(word, word) + " "
        return code + ")"

    def _column(self, name: str) -> str:
        label = self._scope.label(name)
        alias = next((a for a, known in self.columns.items() if known == label), None)
        alias = alias or f"_column{len(self.columns)}"
        self.columns[alias] = label
        return alias

    def _object(self, value: Any, attributes: list[str], variable: str | None = None) -> str:
        for attribute in attributes:
            if not hasattr(value, attribute):
                nearest = suggestion(attribute, dir(value))
                raise ConformalError(f"In {self.text}, there is no {attribute!r}. {nearest}")
            value = getattr(value, attribute)
        alias = f"_object{len(self.objects)}"
        self.objects[alias] = value
        if variable:
            self.variables[alias] = variable
        return alias

    def _name(self, name: str, called: bool) -> str:
        """Safe code for a name. A call looks among functions first, a value among columns."""
        scope = self._scope
        root, *attributes = parts = name.split(".")
        if called and name in FUNCTIONS:
            return self._object(FUNCTIONS[name], [])
        if not called and scope.has(name):
            return self._column(name)
        if name in LITERALS:
            return self._object(LITERALS[name], [])
        if keyword.iskeyword(name):
            return name
        if attributes and root in MODULES:
            return self._object(MODULES[root], attributes)
        for stop in range(len(parts) - 1, 0, -1):
            # `x.abs()` is a method of x, but `x.typo` is more likely a misspelt column.
            head = ".".join(parts[:stop])
            if scope.has(head) and parts[stop] in _METHODS:
                if parts[stop] in METHODS_OVER_TIME:
                    raise _over_time(self.text)
                return ".".join([self._column(head), *parts[stop:]])
        is_contrast = name in CONTRASTS or name in ("treatment", "sum", "helmert", "poly", "SAS")
        if is_contrast and not called and re.search(r"\bC\s*\(", self.text):
            return self._object(CONTRASTS.get(name) or getattr(MODULES["contr"], name), [])
        if root in scope.namespace:
            value = scope.namespace[root]
            if hasattr(value, attributes[0]) if attributes else callable(value) or not called:
                return self._object(scope.capture(root), attributes, root)
        if name in DEFAULTS and called == callable(DEFAULTS[name]):
            return self._object(DEFAULTS[name], [])
        if name in (vars(builtins) if called else ("int", "float", "str", "bool", "object")):
            return self._object(getattr(builtins, name), [])
        if not called:
            raise not_a_column(scope.frame, name)
        if name in OVER_TIME:
            raise _over_time(self.text)
        if name in ACROSS_ROWS:
            raise across_rows_error(self.text)
        fix = ALTERNATIVES.get(name) or "Define or import it first."
        nearest = suggestion(name, FUNCTIONS)
        if name not in ALTERNATIVES and nearest.endswith("?"):
            fix += f" {nearest}"
        raise ConformalError(f"In {self.text}, {name}() is not a known function. {fix}")
