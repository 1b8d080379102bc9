"""Split a formula into its response and its terms, with formulaic's parser.

formulaic sees each expression as a placeholder (`f0 + f1:f2`), and does the algebra of terms.
"""

from __future__ import annotations

import ast
import copy
import math
import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from functools import partial, reduce
from operator import mul
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Operator, OrderedSet, Term, Token

from pdconformal.errors import ConformalError
from pdconformal.formula.expression import Expression
from pdconformal.formula.limits import MAX_COLUMNS, check_size
from pdconformal.formula.names import DOT, Scope, blank_columns
from pdconformal.formula.r.syntax import TOKEN
from pdconformal.formula.row_numbers import row_number_columns
from pdconformal.formula.text import quoted

_OPERATORS = re.compile(r"in|\*\*|[-+*/:^]|[-+*/:^]*[-+]")


@dataclass
class ParsedFormula:
    """Terms refer to `factors` by their keys, and come lowest order first."""

    response: Expression
    factors: dict[str, Expression]
    terms: list[Term]
    by_dot: set[Hashable]  # the columns that only `.` brought in
    row_numbers: list[Hashable]  # the saved row numbers that `.` left out
    dot: list[Hashable] | None  # the columns that `.` stands for, if there is one


def parse(formula: str, scope: Scope, reserved: Collection[Hashable]) -> ParsedFormula:
    if not isinstance(formula, str):
        raise ConformalError(
            f'The formula must be text such as "y ~ x", not a {type(formula).__name__}.'
        )
    masked = _mask(formula)
    try:
        if masked.count("(") != masked.count(")") or re.search(r"[][{}`'\"]", masked):
            raise ConformalError(f"A bracket or a quote is not closed in {formula!r}.")
        left, _, right = masked.partition("~")
        if not left.strip() or not right.strip() or "~" in right:
            raise ConformalError(
                f'A formula is "response ~ predictors", with one ~, and {formula!r} is not. For '
                'example "y ~ x1 + x2", or "y ~ ." for all other columns.'
            )
        response = _expression(formula[: len(left)], scope)
        return _Parser(formula[len(left) + 1 :], right, scope, response, reserved).parse()
    except ConformalError as error:
        raise _needs_backticks(formula, scope) or error from error.__cause__


def _mask(formula: str) -> str:
    """Blank out each expression with underscores, so that formulaic sees it as one name."""
    masked, opened = "", []
    for match in TOKEN.finditer(formula):
        word = match[0]
        if match.lastgroup in ("quoted", "string", "name", "q"):
            word = "_" * len(word)
        elif match.lastgroup == "space":
            word = " " * len(word)
        masked += word
        if word in ("(", "[", "{"):
            opened.append(match.start())
        elif word in (")", "]", "}") and opened:
            start = opened.pop()
            before = masked[:start].rstrip()
            is_test = re.search("[<>!&]|==", masked[start:])
            if before.endswith("_"):  # a call or an index
                masked = before.ljust(match.end(), "_")
            elif word != ")" or is_test or formula.startswith(".", match.end()):
                # {x + 1}, (x > 3) or (x - z).abs(). Any other bracket groups terms.
                masked = masked[:start].ljust(match.end(), "_")
    return masked


def _expression(text: str, scope: Scope) -> Expression:
    text = text.strip()
    if re.fullmatch(r"[\w.]*[^\W\d][\w.]*", text) and scope.has(text):
        return Expression(str(scope.label(text)), scope.label(text))
    if text[0] in "'\"" and scope.has(text[1:-1]):
        raise ConformalError(f"Quote a column's name with backticks: `{text[1:-1]}`, not {text}.")
    return Expression.parse(f"I({text[1:-1]})" if text[0] + text[-1] == "{}" else text, scope)


def _needs_backticks(formula: str, scope: Scope) -> ConformalError | None:
    """The error for a column name that needs backticks, the likely cause of any other."""
    unquoted = "".join(
        " " if m.lastgroup in ("quoted", "string", "q") else m[0] for m in TOKEN.finditer(formula)
    )
    for name in sorted(scope.labels, key=len, reverse=True):
        odd = quoted(name) != name and name == name.strip() and re.search(r"[^\W\d]", name)
        if odd and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", unquoted):
            return ConformalError(f"The column {name!r} needs backticks in a formula: `{name}`.")
    return None


def _one_written_term(terms: Any) -> bool:
    """Whether it is a single term that was typed, and not what `.` happens to stand for."""
    factors = [factor for term in terms for factor in term.factors]
    return len(terms) == 1 and all(f.token and f.token.kind is Token.Kind.NAME for f in factors)


def _within(inner: Any, outer: Any) -> OrderedSet[Term]:
    """R's `b %in% a` is `b:a` alone. formulaic's would add `a`."""
    return OrderedSet(reduce(mul, outer, term) for term in inner)


class _Parser(DefaultOperatorResolver):
    """The right-hand side: formulaic's operators, refusing ambiguous terms and too many."""

    def __init__(
        self,
        text: str,
        masked: str,
        scope: Scope,
        response: Expression,
        reserved: Collection[Hashable],
    ) -> None:
        super().__init__()
        self.text, self.masked, self.scope, self.response = text, masked, scope, response
        self.left_out = {*response.labels, *reserved}
        self.factors: dict[str, Expression] = {}
        self.keys: dict[Hashable, str] = {}
        self.intercept = True
        self.row_numbers: list[Hashable] = []
        self.dot_columns: list[Hashable] | None = None

    def key(self, expression: Expression) -> str:
        """The placeholder for an expression, the same however it is spaced or quoted."""
        words = [m[0] for m in TOKEN.finditer(expression.text) if m.lastgroup != "space"]
        same = (*expression.labels, None if expression.is_column else "".join(words))
        key = self.keys.setdefault(same, f"f{len(self.keys)}")
        self.factors.setdefault(key, expression)
        return key

    def parse(self) -> ParsedFormula:
        try:
            words = self.words()
            named = {label for factor in self.factors.values() for label in factor.labels}
            found = DefaultFormulaParser(operator_resolver=self).get_terms(" ".join(words)).root
        except ConformalError:
            raise
        except (FormulaicError, ValueError, TypeError, AttributeError, StopIteration) as error:
            raise ConformalError(
                f"Cannot read the terms {self.text.strip()!r}. Join them with + - * : or /, and "
                "put arithmetic inside I(), as in I(x / 2)."
            ) from error
        terms = [term for term in found if term.degree or self.intercept]
        terms.sort(key=lambda term: term.degree)
        used = {factor.expr for term in terms for factor in term.factors}
        if lost := [f.text for key, f in self.factors.items() if f.is_offset and key not in used]:
            raise ConformalError(
                f"{lost[0]} is subtracted, which is ambiguous: R adds it all the same. Put "
                "the sign inside, as in + offset(-z), or leave the term out."
            )
        factors = {key: factor for key, factor in self.factors.items() if key in used}
        labels = {label for factor in factors.values() for label in factor.labels}
        if labels >= set(self.response.labels):
            raise ConformalError(
                f"The response {self.response.text} is on both sides of the formula, so it would "
                "predict itself. Remove it from the right-hand side."
            )
        row_numbers = [label for label in self.row_numbers if label not in named]
        return ParsedFormula(
            self.response, factors, terms, labels - named, row_numbers, self.dot_columns
        )

    def words(self) -> list[str]:
        """formulaic's tokens, with placeholders for the expressions."""
        tokens = list(tokenize(self.masked))
        words = ["+", *(token.token for token in tokens), "+"]
        for token in tokens:
            if token.kind is Token.Kind.OPERATOR:
                self.check_operator(token.token, self.text[token.source_start :])
        for i, token in enumerate(tokens, start=1):
            start, stop = token.source_start or 0, (token.source_end or 0) + 1
            before, word, after = words[i - 1 : i + 2]
            if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
                words[i] = self.key(_expression(self.text[start:stop], self.scope))
            elif token.kind is Token.Kind.VALUE and word != ".":
                self.check_number(before, word, after)
            elif word == "in":
                words[i] = "%in%"
        return words[1:-1]

    def check_number(self, before: str, word: str, after: str) -> None:
        if before in ("^", "**") or ":" in (before, after):
            return
        if word in ("0", "1") and before[-1] in "+-(" and after[0] in "+-)":
            self.intercept = (word == "1") != before.endswith("-")  # inside brackets too, as in R
        elif self.scope.has(word):
            raise ConformalError(f"The column {word} needs backticks in a formula: `{word}`.")
        else:
            raise ConformalError(
                f"The number {word} cannot be a term in {self.text.strip()!r}. Put arithmetic "
                "inside I(), as in I(2 * x) or I(1 / x)."
            )

    def check_operator(self, word: str, rest: str) -> None:
        if "|" in word:
            group = (re.findall(r"[\w.]+", rest) or ["g"])[0]
            raise ConformalError(
                f"The | in {self.text.strip()!r} is not supported: there are no random effects or "
                f'multi-part formulas. For new groups, drop the term and use cluster="{group}". '
                f'Use factor({group}) for an effect per group, by="{group}" to calibrate within '
                "groups, or I(a | b) for a logical or."
            )
        if word == "$":
            raise ConformalError("Write x for df$x: the columns come from the frame.")
        if not _OPERATORS.fullmatch(word):
            raise ConformalError(
                f"Cannot read the terms from {rest.strip()!r} on. Join them with + - * : or /, "
                "and put arithmetic and comparisons inside I(), as in I(x > 3)."
            )

    @property
    def operators(self) -> list[Operator]:
        operators = [copy.copy(operator) for operator in super().operators]
        for operator in operators:
            if operator.symbol in ("^", "**"):
                operator._to_terms = self.power
            elif operator.symbol in ("*", ":"):
                operator._to_terms = partial(self.product, operator._to_terms)
            elif operator.symbol == ".":
                operator._to_terms = self.dot
            elif operator.symbol == "in":
                operator._to_terms, operator.precedence = _within, 250  # between * and :
        return operators

    def dot(self) -> OrderedSet[Term]:
        frame = self.scope.frame
        self.row_numbers = [k for k in row_number_columns(frame) if k not in self.left_out]
        left_out = {*self.left_out, *self.row_numbers, *blank_columns(frame)}
        labels = [label for label in frame.columns if label not in left_out]
        if (saved := self.scope.namespace.get(DOT)) is not None:
            labels, self.row_numbers = saved, [k for k in self.row_numbers if k not in saved]
        self.dot_columns = labels
        check_size("The formula", len(labels))
        keys = [self.key(Expression(str(label), label)) for label in labels]
        return OrderedSet(Term([Factor(key)]) for key in keys)

    def product(self, multiply: Callable[..., Any], a: Any, b: Any) -> OrderedSet[Term]:
        if _one_written_term(a) and _one_written_term(b) and a == b:
            self.refuse_power(a, "2")
        if len(a) * len(b) > 20 * MAX_COLUMNS:  # too many even to list and count
            check_size("The formula", len(a) * len(b) // 2)
        terms = multiply(a, b)
        check_size("The formula", len(terms))
        return terms

    def power(self, base: Any, exponent: Any) -> OrderedSet[Term]:
        text = "".join(map(str, exponent))
        if _one_written_term(base):
            self.refuse_power(base, self.factors[text].text if text in self.factors else text)
        order = ast.literal_eval(text)
        if not isinstance(order, int) or order < 1:
            raise ValueError("not a positive whole number")
        order = min(order, len(base))
        if all(term.degree == 1 for term in base):
            check_size("The formula", sum(math.comb(len(base), k + 1) for k in range(order)))
        terms = base
        for _ in range(order - 1):
            terms = OrderedSet(a * b for a in terms for b in base)
            check_size("The formula", len(terms))
        return terms

    def refuse_power(self, base: Any, exponent: str) -> None:
        [term] = base
        factors = [self.factors[factor.expr] for factor in term.factors]
        name = " * ".join(quoted(e.text) if e.is_column else e.text for e in factors)
        name = f"({name})" if len(factors) > 1 else name
        raise ConformalError(
            f"In a formula, ^ and * cross terms, and {name} crossed with itself is just {name}. "
            f"For a power, write I({name}^{exponent})."
        )
