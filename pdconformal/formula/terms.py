"""Split a formula into its response and its terms, by Wilkinson's algebra as R has it.

From the loosest to the tightest, the operators are `+ -`, `* /`, `%in%`, `:` and `^`. Their
operands are expressions such as `log(x)`, which `expression.py` reads. Here each is only a key.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from pdconformal.core.limits import MAX_COLUMNS, check_size
from pdconformal.errors import ConformalError
from pdconformal.formula.expression import Expression
from pdconformal.formula.misread_files import blank_columns, row_number_columns
from pdconformal.formula.names import DOT, Scope
from pdconformal.formula.r.syntax import TOKEN
from pdconformal.formula.text import quoted

_WORD = re.compile(r"[\w.]+|%in%|\*\*|\S")
_NUMBER = re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+")
_SYMBOLS = {"+", "-", "*", "/", "%in%", ":", "^", "**", "(", ")", "."}

Product = tuple[str, ...]  # the keys of some factors, and any numbers among them, as in 2:x


class Term(NamedTuple):
    factors: tuple[str, ...]  # their keys; the intercept has none
    multiplier: float


@dataclass
class ParsedFormula:
    response: Expression
    factors: dict[str, Expression]  # by key
    terms: list[Term]  # lowest order first
    by_dot: set[Hashable]  # the columns that only `.` brought in
    row_numbers: list[Hashable]  # the saved row numbers that `.` left out
    dot: list[Hashable] | None  # the columns that `.` stands for, if there is one


def parse(formula: str, scope: Scope, reserved: Collection[Hashable]) -> ParsedFormula:
    """`.` leaves out the `reserved` columns."""
    with _blaming_backticks(formula, scope):
        left, right = split_sides(formula)
        return _RightSide(right, scope, _expression(left, scope), reserved).parse()


def parse_response(formula: str, scope: Scope) -> Expression:
    with _blaming_backticks(formula, scope):
        return _expression(split_sides(formula)[0], scope)


def split_sides(formula: str) -> tuple[str, str]:
    masked = _mask(formula)
    if masked.count("(") != masked.count(")") or re.search(r"[][{}`'\"]", masked):
        raise ConformalError(f"A bracket or a quote is not closed in {formula!r}.")
    left, _, right = masked.partition("~")
    if not left.strip() or not right.strip() or "~" in right:
        raise ConformalError(
            f'A formula is "response ~ predictors", with one ~, and {formula!r} is not. For '
            'example "y ~ x1 + x2", or "y ~ ." for all other columns.'
        )
    return formula[: len(left)], formula[len(left) + 1 :]


def _mask(formula: str) -> str:
    """Blank out each expression with underscores, which makes it one word."""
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
        return Expression.of_column(scope.label(text))
    if text[0] in "'\"" and scope.has(text[1:-1]):
        raise ConformalError(f"Quote a column's name with backticks: `{text[1:-1]}`, not {text}.")
    return Expression.parse(f"I({text[1:-1]})" if text[0] + text[-1] == "{}" else text, scope)


@contextmanager
def _blaming_backticks(formula: str, scope: Scope) -> Iterator[None]:
    """A column's name that needs backticks is the likely cause of any error in reading."""
    if not isinstance(formula, str):
        raise ConformalError(
            f'The formula must be text such as "y ~ x", not a {type(formula).__name__}.'
        )
    try:
        yield
    except ConformalError:
        words = TOKEN.finditer(formula)
        bare = "".join(" " if m.lastgroup in ("quoted", "string", "q") else m[0] for m in words)
        for name in sorted(scope.labels, key=len, reverse=True):
            odd = quoted(name) != name and name == name.strip() and re.search(r"[^\W\d]", name)
            if odd and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
                raise _needs_backticks(name) from None
        raise


def _needs_backticks(name: str) -> ConformalError:
    return ConformalError(f"The column {name!r} needs backticks in a formula: `{name}`.")


def _distinct(products: Iterable[Product]) -> list[Product]:
    """Each product once, as it was first written: a:b is b:a, and a:a is a."""
    found: dict[frozenset[str], Product] = {}
    for product in products:
        found.setdefault(frozenset(product), tuple(dict.fromkeys(product)))
    check_size("The formula", len(found))
    return list(found.values())


def _interact(left: list[Product], right: list[Product]) -> list[Product]:
    if len(left) * len(right) > 20 * MAX_COLUMNS:  # too many even to list and count
        check_size("The formula", len(left) * len(right) // 2)
    return _distinct(a + b for a in left for b in right)


def _joined(products: list[Product]) -> list[Product]:
    """The one product of all their factors, in which `/` and `%in%` nest other terms."""
    return [tuple(key for product in products for key in product)]


class _RightSide:
    """A recursive-descent parser, with a method for each precedence. Each gives some products."""

    def __init__(
        self, text: str, scope: Scope, response: Expression, reserved: Collection[Hashable]
    ) -> None:
        self.text, self.scope, self.response = text, scope, response
        self.left_out = {*response.labels, *reserved}
        self.factors: dict[str, Expression] = {}
        self.keys: dict[Hashable, str] = {}
        self.intercept, self.subtracting = True, False
        self.row_numbers: list[Hashable] = []
        self.dot_columns: list[Hashable] | None = None
        matches = list(_WORD.finditer(_mask(text)))
        for match in matches:
            self.check_operator(match)
        self.words = ["(", *map(self.word, matches), ")"]
        self.position = 0  # of the next word

    def parse(self) -> ParsedFormula:
        named = {label for factor in self.factors.values() for label in factor.labels}
        terms = self.terms()
        used = {key for term in terms for key in term.factors}
        lost = [f.text for key, f in self.factors.items() if key not in used and f.is_offset]
        if lost:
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

    def terms(self) -> list[Term]:
        try:
            products = self.operand()
        except RecursionError:
            raise self.unreadable() from None
        terms = [Term((), 1)] if self.intercept else []
        for product in filter(None, products):
            keys = tuple(word for word in product if word in self.factors)
            terms.append(Term(keys, math.prod(float(word) for word in product if word not in keys)))
        distinct = {frozenset(term.factors) for term in terms if term.factors}
        # Refuse x + 2:x, which has one term twice, and 2:3, which has no factor.
        if len(distinct) + self.intercept < len(terms) or self.position < len(self.words):
            raise self.unreadable()
        return sorted(terms, key=lambda term: len(term.factors))

    def word(self, match: re.Match[str]) -> str:
        """A symbol or a number as it is, and an expression as its key."""
        if match[0] in _SYMBOLS or _NUMBER.fullmatch(match[0]):
            return match[0]
        return self.key(_expression(self.text[match.start() : match.end()], self.scope))

    def key(self, expression: Expression) -> str:
        """An expression's key is the same however it is spaced or quoted."""
        words = [] if expression.is_column else TOKEN.finditer(expression.text)
        same = (*expression.labels, "".join(m[0] for m in words if m.lastgroup != "space"))
        key = self.keys.setdefault(same, f"f{len(self.keys)}")
        self.factors.setdefault(key, expression)
        return key

    def accept(self, *symbols: str) -> str | None:
        """Move past the next word if it is one of these."""
        if self.position == len(self.words) or self.words[self.position] not in symbols:
            return None
        self.position += 1
        return self.words[self.position - 1]

    def signs(self) -> str:
        signs = ""
        while self.accept("+", "-"):
            signs += self.words[self.position - 1]
        return signs

    def sum(self) -> list[Product]:
        found: dict[frozenset[str], Product] = {}
        signs, outer = self.signs() or "+", self.subtracting
        while signs:
            minus = signs.count("-") % 2 == 1
            self.subtracting = outer != minus
            for product in self.crossing():
                if minus:
                    found.pop(frozenset(product), None)
                else:
                    found.setdefault(frozenset(product), product)
            signs = self.signs()
        self.subtracting = outer
        return list(found.values())

    def crossing(self) -> list[Product]:
        start, left = self.position, self.nesting()
        while self.accept("*", "/"):
            symbol = self.words[self.position - 1]
            right = self.nesting()
            if symbol == "/":
                left = _distinct(left + _interact(_joined(left), right))
            else:
                self.check_not_squared(left, right, start)
                left = _distinct(left + right + _interact(left, right))
        return left

    def nesting(self) -> list[Product]:
        inner = self.interaction()
        while self.accept("%in%"):
            inner = _interact(inner, _joined(self.interaction()))
        return inner

    def interaction(self) -> list[Product]:
        start, left = self.position, self.power()
        while self.accept(":"):
            right = self.power()
            self.check_not_squared(left, right, start)
            left = _interact(left, right)
        return left

    def power(self) -> list[Product]:
        start, base = self.position, self.operand()
        if not self.accept("^", "**"):
            return base
        exponent = self.signs() + self.words[self.position]
        self.position += 1
        shown = self.factors[exponent].text if exponent in self.factors else exponent
        self.check_not_power(base, "k" if exponent[-1] in "()" else shown, start)
        if not re.fullmatch("[1-9][0-9]{0,8}", exponent):
            raise self.unreadable()
        order = min(int(exponent), len(base))
        if all(len(product) == 1 for product in base):
            check_size("The formula", sum(math.comb(len(base), k + 1) for k in range(order)))
        products = base
        for _ in range(order - 1):
            products = _distinct(a + b for a in products for b in base)
        return products

    def operand(self) -> list[Product]:
        if self.accept("("):
            products = self.sum()
            if not self.accept(")"):
                raise self.unreadable()
            return products
        if self.accept("."):
            return self.dot()
        before, word = self.words[self.position - 1 : self.position + 1]
        if word in _SYMBOLS:
            raise self.unreadable()
        self.position += 1
        if word in self.factors:
            return [(word,)]
        return self.number(before, word, self.words[self.position])

    def number(self, before: str, word: str, after: str) -> list[Product]:
        if ":" in (before, after) and float(word):
            return [(word,)]
        if word in ("0", "1") and before in "+-(" and after in "+-)":
            self.intercept = (word == "1") != self.subtracting  # inside brackets too, as in R
            return [()] if word == "1" else []
        if self.scope.has(word):
            raise _needs_backticks(word)
        raise ConformalError(
            f"The number {word} cannot be a term in {self.text.strip()!r}. Put arithmetic "
            "inside I(), as in I(2 * x) or I(1 / x)."
        )

    def dot(self) -> list[Product]:
        frame = self.scope.frame
        self.row_numbers = [k for k in row_number_columns(frame) if k not in self.left_out]
        left_out = {*self.left_out, *self.row_numbers, *blank_columns(frame)}
        labels = [label for label in frame.columns.tolist() if label not in left_out]
        saved = self.scope.namespace.get(DOT)
        if saved is not None:
            labels, self.row_numbers = saved, [k for k in self.row_numbers if k not in saved]
        self.dot_columns = labels
        return _distinct((self.key(Expression.of_column(label)),) for label in labels)

    def unreadable(self) -> ConformalError:
        return ConformalError(
            f"Cannot read the terms {self.text.strip()!r}. Join them with + - * : or /, and "
            "put arithmetic inside I(), as in I(x / 2)."
        )

    def check_operator(self, match: re.Match[str]) -> None:
        word = match[0]
        if word in _SYMBOLS or re.match(r"[\w.]", word):
            return
        rest = self.text[match.start() :].strip()
        if word == "|":
            group = (re.findall(r"[\w.]+", rest) or ["g"])[0]
            raise ConformalError(
                f"The | in {self.text.strip()!r} is not supported: there are no random effects or "
                f'multi-part formulas. For new groups, drop the term and use cluster="{group}". '
                f'Use factor({group}) for an effect per group, by="{group}" to calibrate within '
                "groups, or I(a | b) for a logical or."
            )
        if word == "$":
            raise ConformalError("Write x for df$x: the columns come from the frame.")
        raise ConformalError(
            f"Cannot read the terms from {rest!r} on. Join them with + - * : or /, "
            "and put arithmetic and comparisons inside I(), as in I(x > 3)."
        )

    def check_not_squared(self, left: list[Product], right: list[Product], start: int) -> None:
        if list(map(set, left)) == list(map(set, right)):
            self.check_not_power(left, "2", start)

    def check_not_power(self, base: list[Product], exponent: str, start: int) -> None:
        """Refuse x^2, which R takes for x. If `.` stands for just one column, `.^2` is fine."""
        if len(base) != 1 or "." in self.words[start : self.position]:
            return
        if not base[0] or not all(key in self.factors for key in base[0]):
            raise self.unreadable()
        factors = [self.factors[key] for key in base[0]]
        name = " * ".join(quoted(e.text) if e.is_column else e.text for e in factors)
        name = f"({name})" if len(factors) > 1 else name
        raise ConformalError(
            f"In a formula, ^ and * cross terms, and {name} crossed with itself is just {name}. "
            f"For a power, write I({name}^{exponent})."
        )
