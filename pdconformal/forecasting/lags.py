"""Turn lag(), trend() and season() in a formula into columns, so that it is an ordinary formula.

A term is computed row by row, so the lag of a term is that term of its lagged columns:
lag(log(y), 1) becomes log(`lag(y, 1)`). Only columns are ever shifted, and whatever a term learns
is still learned from training rows alone.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.limits import check_size
from pdconformal.errors import ConformalError
from pdconformal.formula.columns import Column
from pdconformal.formula.expression import Expression, new_states
from pdconformal.formula.names import Scope
from pdconformal.formula.r.syntax import TOKEN

_PARAMETERS = {"lag": ("x", "k"), "trend": (), "season": ("period",)}
_SYNONYMS = {"n": "k", "expression": "x"}
_LONGEST = 10**9


@dataclass(frozen=True)
class LaggedColumn:
    """A column that the formula asks for: something as it was `lag` periods earlier."""

    kind: str  # "column", "response" (as the left-hand side gives it), "trend" or "season"
    of: Any  # the column's label, or the season's length
    lag: int

    @property
    def reads_data(self) -> bool:
        """Whether it is unknown before a series begins, as the calendar is not."""
        return self.kind in ("column", "response")


class Token(NamedTuple):
    kind: str | None
    word: str


class LaggedFormula:
    """`text` is the formula without the three functions, and `columns` what stands in for them."""

    def __init__(
        self,
        formula: str,
        frame: pd.DataFrame,
        namespace: Mapping[str, Any],
        season_length: int | None,
    ) -> None:
        self.columns: dict[Hashable, LaggedColumn] = {}
        self._scope, self._season_length = Scope(frame, namespace), season_length
        self.text = self.response_only = formula
        if not isinstance(formula, str):
            return  # the parser of formulas says what is wrong
        tokens = [Token(match.lastgroup, match[0]) for match in TOKEN.finditer(formula)]
        tilde = Token("operator", "~")
        if tilde not in tokens:
            return
        left, right = tokens[: tokens.index(tilde)], tokens[tokens.index(tilde) :]
        if any(_opening(left, i) for i, token in enumerate(left) if token.word in _PARAMETERS):
            raise ConformalError(
                "The response cannot hold lag(), trend() or season(). To model changes, move the "
                'last value to the right: "y ~ offset(lag(y, 1))".'
            )
        self._response, self.response_only = _bare(left), f"{_text(left)}~ 1"
        self.text = _text(left) + self._rewritten(right, lag=0, in_code=False)
        del self._scope  # workers must not be sent all of the caller's variables

    @property
    def season_lengths(self) -> list[int]:
        return [shifted.of for shifted in self.columns.values() if shifted.kind == "season"]

    def _rewritten(self, tokens: list[Token], lag: int, in_code: bool) -> str:
        """Tokens as text, with every column `lag` periods earlier. `in_code`: inside a call."""
        text, i = "", 0
        while i < len(tokens):
            word, opening = tokens[i].word, _opening(tokens, i)
            closing = None if opening is None else _closing(tokens, opening)
            if opening is None or closing is None:
                text += self._shifted_name(tokens, i, lag) if lag else word
                i += 1
                continue
            inside = tokens[opening + 1 : closing]
            function = word.rpartition("::")[2]
            if function in _PARAMETERS:
                written = _text(tokens[i : closing + 1])
                text += self._call(function, _arguments(function, inside, written), lag, in_code)
            else:
                function = self._shifted_name(tokens, i, lag) if lag and "." in word else word
                text += f"{function}({self._rewritten(inside, lag, in_code=True)})"
            i = closing + 1
        return text

    def _call(self, function: str, given: dict[str, list[Token]], lag: int, in_code: bool) -> str:
        if function == "trend":
            return self._column("trend()", LaggedColumn("trend", None, lag))
        if function == "season":
            length = self._length_of_season(given.get("period"))
            name = "season()" if length == self._season_length else f"season({length})"
            return self._column(name, LaggedColumn("season", length, lag))
        if "x" not in given:
            raise ConformalError("lag() needs something to lag, as in lag(y, 1).")
        lags = self._whole_numbers(given["k"], "lag", least=1) if "k" in given else [1]
        terms = [self._lagged(given["x"], lag + k) for k in lags]
        if len(terms) == 1:
            return terms[0]
        return f"cbind({', '.join(terms)})" if in_code else f"({' + '.join(terms)})"

    def _lagged(self, tokens: list[Token], lag: int) -> str:
        words = [token for token in tokens if token.kind != "space"]
        if len(_bare(tokens)) > 1 and _bare(tokens) == self._response:
            return self._column(_text(tokens), LaggedColumn("response", None, lag))
        text = self._rewritten(tokens, lag, in_code=True).strip()
        is_call = _opening(words, 0) == 1 and _closing(words, 1) == len(words) - 1
        if "`" not in text:
            self._scope.label(text)  # an error that names the nearest column
        return text if len(words) == 1 or is_call else f"I({text})"

    def _shifted_name(self, tokens: list[Token], i: int, lag: int) -> str:
        """A token, or the lagged column that takes its place."""
        kind, word = tokens[i]
        after = next((token.word for token in tokens[i + 1 :] if token.kind != "space"), "")
        method = ""
        if kind in ("quoted", "q"):
            name = word[1:-1] if kind == "quoted" else ast.literal_eval(word[1:])
        elif kind == "name" and after != "=":
            name = word
            while "." in name and not self._scope.has(name):  # x.abs() is a method of x
                name = name.rpartition(".")[0]
            method = word[len(name) :]
            if not self._scope.has(name) or (
                method and not hasattr(pd.Series, method.split(".")[1])
            ):
                return word
        else:
            return word
        label = self._scope.label(name)
        return self._column(str(label), LaggedColumn("column", label, lag)) + method

    def _column(self, name: str, shifted: LaggedColumn) -> str:
        name = name.strip().replace("`", "")
        name = f"lag({name}, {shifted.lag})" if shifted.lag else name
        while self._scope.has(name) or self.columns.get(name, shifted) != shifted:
            name += "_"
        self.columns[name] = shifted
        check_size("The formula", len(self.columns))
        return f"`{name}`"

    def _length_of_season(self, tokens: list[Token] | None) -> int:
        if tokens is not None and _text(tokens).strip() not in ("None", "NULL"):
            length, *others = self._whole_numbers(tokens, "season", least=2)
            if others:
                raise ConformalError("season() takes one length. Write season(24) + season(168).")
            check_size(f"season({length})", length)
            return length
        if self._season_length is None:
            raise ConformalError(
                "These times have no natural cycle, so season() needs its length in periods, as "
                "in season(12)."
            )
        check_size("season()", self._season_length)
        return self._season_length

    def _whole_numbers(self, tokens: list[Token], function: str, least: int) -> list[int]:
        """The values of a constant such as 12, 1:3, c(1, 12) or the caller's `m + 1`."""
        text = _text(tokens).strip()
        problem = ConformalError(
            f"{function}() counts periods, so it takes whole numbers of {least} or more, such as "
            f"12{' or 1:3' if function == 'lag' else ''}, and not {text}."
        )
        # An expression must use a column, so it gets one whose value is then left out.
        scope = Scope(pd.DataFrame({"_": [0.0]}), self._scope.namespace)
        try:
            expression = Expression.parse(f"c(`_`, {text})", scope)
            found = expression.evaluate({"_": Column("_", "number")}, {"_": [0.0]}, new_states())
        except ConformalError as error:
            raise problem from error
        values = found[1:]
        if values.dtype != float or not len(values):
            raise problem
        if not ((values >= least) & (values <= _LONGEST) & (values == np.floor(values))).all():
            raise problem
        return list(dict.fromkeys(values.astype(int).tolist()))


def _text(tokens: list[Token]) -> str:
    return "".join(token.word for token in tokens)


def _bare(tokens: list[Token]) -> list[str]:
    """An expression's words, whatever its spacing, its backticks and an I() around it."""
    words = [token for token in tokens if token.kind != "space"]
    if words and words[0].word == "I" and _closing(words, 1) == len(words) - 1:
        words = words[2:-1]
    return [token.word.strip("`") for token in words]


def _opening(tokens: list[Token], i: int) -> int | None:
    """Where the bracket opens, if token `i` is the name of a function that is called."""
    after = (j for j in range(i + 1, len(tokens)) if tokens[j].kind != "space")
    j = next(after, None)
    return j if j is not None and tokens[i].kind == "name" and tokens[j].word == "(" else None


def _closing(tokens: list[Token], opening: int) -> int | None:
    depth = 0
    for i in range(opening, len(tokens)):
        depth += _depth_change(tokens[i])
        if not depth:
            return i
    return None


def _depth_change(token: Token) -> int:
    return (token.word in ("(", "[", "{")) - (token.word in (")", "]", "}"))


def _arguments(function: str, tokens: list[Token], written: str) -> dict[str, list[Token]]:
    """A call's arguments, under the names of its parameters."""
    arguments: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += _depth_change(token)
        if token.word == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(token)
    given: dict[str, list[Token]] = {}
    for argument in filter(lambda argument: _text(argument).strip(), arguments):
        free = [name for name in _PARAMETERS[function] if name not in given]
        name = free[0] if free else ""
        named = re.match(r"\s*(\w+)\s*=(?!=)", _text(argument))
        if named:
            name = _SYNONYMS.get(named[1], named[1])
            argument = argument[argument.index(Token("operator", "=")) + 1 :]
        if name not in free:
            raise ConformalError(
                f"Cannot read {written}. The forms are lag(y, 1), lag(y, 1:3), lag(y, c(1, 12)), "
                "trend(), season() and season(12)."
            )
        given[name] = argument
    return given
