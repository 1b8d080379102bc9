"""From factors to the design matrix: its columns, their names, and their values."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from pdconformal.core.limits import check_size
from pdconformal.core.rows import MISSING, UNSEEN, Array, Layout, Part
from pdconformal.errors import ConformalError
from pdconformal.formula.factor import Factor
from pdconformal.formula.terms import Term

Encoded = Mapping[str, list[Array]]  # each factor's columns, or its codes


class TermColumns(NamedTuple):
    """A term's run of columns in X."""

    keys: list[str]  # of its factors
    parts: tuple[Part, ...]  # their codings
    multiplier: float
    columns: slice

    @property
    def width(self) -> int:
        return self.columns.stop - self.columns.start


def _option(factor: Factor, name: str, default: Any) -> Any:
    """A setting of the factor's `C()`, if it has one."""
    return next((kept[name] for kept in factor.expression.kept.values() if name in kept), default)


def _contrasts(factor: Factor) -> Contrasts:
    contrasts = _option(factor, "contrasts", None)
    contrasts = TreatmentContrasts if contrasts is None else contrasts
    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    return contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)


def _part(name: str, factor: Factor, reduced: bool, kept: Array | None) -> tuple[Part, list[str]]:
    """A factor as it enters one term, and the names of its columns. `kept` picks some levels."""
    if factor.levels is None:
        names = [f"{name}[{j + 1}]" for j in range(factor.width)]
        return Part(name, factor.width), [name] if factor.width == 1 else names
    levels = list(factor.levels) if kept is None else [factor.levels[k] for k in kept]
    if not (reduced and levels):
        names = [f"{name}[{level}]" for level in levels]
        return Part(name, len(levels), tuple(levels), np.eye(len(levels))), names
    try:
        contrasts = _contrasts(factor)
        if kept is not None and isinstance(contrasts, CustomContrasts):
            whole, names = _part(name, factor, reduced, None)
            return Part(name, whole.width, tuple(levels), np.asarray(whole.coding)[kept]), names
        if kept is not None and getattr(contrasts, "base", levels[0]) not in levels:
            contrasts = type(contrasts)()
        if isinstance(contrasts, CustomContrasts) and len(contrasts.contrasts) != len(levels):
            raise ValueError(f"they need one row of numbers for each of the {len(levels)} levels")
        coding = contrasts.get_coding_matrix(levels).to_numpy(dtype=np.float64)
        fields = contrasts.get_coding_column_names(levels)
        if not np.isfinite(coding).all():
            raise ValueError("they must be finite numbers")
        first = slice(_option(factor, "how_many", None))
        coding, fields = coding[:, first], fields[first]
    except Exception as error:
        raise ConformalError(
            f"Cannot use the contrasts in {name}: {str(error).rstrip('.')}. Write, for example, "
            "C(g, contr.sum) or relevel(g, ref=...)."
        ) from error
    names = [contrasts.get_factor_format(levels).format(name=name, field=f) for f in fields]
    return Part(name, len(fields), tuple(levels), coding), names


def _distinct(names: list[str]) -> list[str]:
    """A column may be called `Intercept`, or `log(x)`. Later ones get backticks."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name = f"`{name}`"
        seen[name] = None
    return list(seen)


class MatrixBuilder:
    """Knows the columns of X, and computes them.

    The missing values of the `imputed` columns are filled, and the `flagged` ones get a was-missing
    column.
    """

    def __init__(
        self,
        terms: list[Term],
        factors: dict[str, Factor],
        imputed: Sequence[Hashable],
        flagged: Sequence[Hashable],
    ) -> None:
        self.factors, self.imputed, self.flagged = factors, imputed, flagged
        self.offsets = [key for key, factor in factors.items() if factor.expression.is_offset]
        terms = [term for term in terms if not self._is_offset(term)]
        self.factor_sets = {frozenset(term.factors) for term in terms}
        self._check_width(terms)
        self.titles = dict(zip(factors, _distinct([f.name for f in factors.values()]), strict=True))
        categoricals = {
            key for key, f in factors.items() if f.levels and _option(f, "spans_intercept", True)
        }
        self._pieces = list(without_redundancy(terms, categoricals))
        self.kept: Mapping[str, Array] = {}  # the levels with columns, where some have none
        self.present: Mapping[str, Array] = {}  # the same, where the others keep empty columns
        self._parts: dict[CodedFactor, tuple[Part, list[str]]] = {}
        self._lay_out()
        if not self.layout.names:
            raise ConformalError("The formula leaves nothing to fit. For a constant, use y ~ 1.")

    def with_levels(self, kept: Mapping[str, Array], flagged: Sequence[Hashable]) -> MatrixBuilder:
        """With only some dummies and was-missing columns. Other levels get their average."""
        if not kept and list(flagged) == list(self.flagged):
            return self
        other = copy.copy(self)
        other.kept, other.flagged = kept, flagged
        other._parts = {coded: part for coded, part in self._parts.items() if coded.key not in kept}
        other._lay_out()
        return other

    def averaging(self, present: Mapping[str, Array]) -> MatrixBuilder:
        """With the same columns, but any other level coded as the average of those present."""
        other = copy.copy(self)
        other.present = present
        return other

    @property
    def choices(self) -> tuple[Any, ...]:
        """All that can differ between two builders of one formula."""
        levels = ({k: v.tobytes() for k, v in some.items()} for some in (self.kept, self.present))
        return *levels, list(self.flagged)

    def _lay_out(self) -> None:
        names: list[str] = []
        self.terms: list[TermColumns] = []
        for piece, multiplier in self._pieces:
            parts = tuple(self._part(coded)[0] for coded in piece)
            columns = slice(len(names), len(names) + math.prod(part.width for part in parts))
            check_size("The formula", columns.stop)
            self.terms.append(TermColumns([f.key for f in piece], parts, multiplier, columns))
            products = itertools.product(*(self._part(coded)[1] for coded in reversed(piece)))
            names += [":".join(reversed(p)) if p else "Intercept" for p in products]
        flags = [f"is.na({label})" for label in self.flagged]
        terms = [term.parts for term in self.terms]
        terms += [(Part(name, 1, marks_missing=True),) for name in flags]
        self.layout = Layout(tuple(_distinct(names + flags)), tuple(terms))

    def _part(self, coded: CodedFactor) -> tuple[Part, list[str]]:
        if coded not in self._parts:
            key, reduced = coded
            part = _part(self.titles[key], self.factors[key], reduced, self.kept.get(key))
            self._parts[coded] = part
        return self._parts[coded]

    def additive_imputed_columns(self) -> set[Hashable]:
        """The columns with a was-missing column that enter only numeric terms of their own."""
        crossed = {key for term in self.terms if len(term.keys) > 1 for key in term.keys}
        bound = {
            label
            for key, factor in self.factors.items()
            if key in crossed or key in self.offsets or len(factor.expression.labels) > 1
            for label in (factor.required if factor.levels is None else ())
        }
        return set(self.flagged) - bound

    def _is_offset(self, term: Term) -> bool:
        offsets = [self.factors[key] for key in term.factors if key in self.offsets]
        if offsets and (len(term.factors) > 1 or term.multiplier != 1 or offsets[0].width != 1):
            raise ConformalError(
                f"{offsets[0].name} must be one column, added as a term of its own."
            )
        return bool(offsets)

    def _check_width(self, terms: list[Term]) -> None:
        """Count columns from below, since even planning too many takes time and memory."""
        sizes = {k: f.width or max(len(f.levels or ()), 2) for k, f in self.factors.items()}
        for term in terms:
            wide = [key for key in term.factors if sizes[key] > 1]
            if wide:
                name = ":".join(self.factors[key].name for key in wide)
                check_size(f"The term {name}", math.prod(sizes[key] for key in wide))
        least = {k: f.width or len(f.levels or ()) - 1 for k, f in self.factors.items()}
        check_size("The formula", sum(math.prod(map(least.__getitem__, t.factors)) for t in terms))

    def assemble(
        self, encoded: Encoded, missing: Mapping[Hashable, Array], n: int
    ) -> dict[str, Any]:
        """The fields of `Rows` that the formula gives. `missing` masks each imputed column."""
        check_size("The design matrix", len(self.layout.names), n)
        X = np.empty((n, len(self.layout.names)), order="F")
        codes = {k: self._codes(k, encoded[k][0]) for k, f in self.factors.items() if f.levels}
        new_levels = {k: values == UNSEEN for k, values in codes.items() if UNSEEN in values}
        unseen = [absent for label, absent in missing.items() if label not in self.flagged]
        for term in self.terms:
            X[:, term.columns] = self.term_values(term, encoded)
            masks = [new_levels[key] for key in term.keys if key in new_levels]
            if masks:
                # Its own column would be zero if a number that it multiplies were.
                nonzero = (np.any(encoded[key], axis=0) for key in term.keys if key not in codes)
                unseen.append(reduce(np.logical_and, nonzero, np.any(masks, axis=0)))
        for j, label in enumerate(self.flagged, start=X.shape[1] - len(self.flagged)):
            X[:, j] = missing[label]
        offsets = [encoded[key][0] for key in self.offsets]
        return {
            "layout": self.layout,
            "X": X,
            "offset": np.sum(offsets, axis=0) if offsets else None,
            "codes": {self.titles[key]: values for key, values in codes.items()},
            "unseen": reduce(np.logical_or, unseen, np.zeros(n, bool)),
        }

    def term_values(self, term: TermColumns, encoded: Encoded) -> Array:
        """Every product of one column from each factor, the first varying fastest."""
        product = np.full((1, 1), term.multiplier, float)  # with a row for each column of X
        for key, part in zip(term.keys, term.parts, strict=True):
            columns = (
                np.array(encoded[key])
                if part.coding is None
                else self._dummies(key, part.coding, encoded[key][0])
            )
            product = (columns[:, None] * product).reshape(
                part.width * len(product), columns.shape[1]
            )
        return product.T

    def _dummies(self, key: str, coding: Array, codes: Array) -> Array:
        """A row for each column. The code MISSING gives NaN, and UNSEEN the average level."""
        seen = coding[self.present.get(key, slice(None))]
        average = seen.sum(axis=0) / max(len(seen), 1)
        by_code = np.vstack([coding, np.full_like(average, np.nan), average])
        return by_code.T.take(self._codes(key, codes), axis=1)

    def _codes(self, key: str, codes: Array) -> Array:
        """From positions among the training levels to positions among this builder's."""
        if key not in self.kept and key not in self.present:
            return codes
        table = np.append(np.full(len(self.factors[key].levels or ()), UNSEEN), [MISSING, UNSEEN])
        if key in self.kept:
            table[self.kept[key]] = np.arange(len(self.kept[key]))
        else:
            table[self.present[key]] = self.present[key]
        return table[codes]


# Decide which categoricals lose a level in each term, so that no column of X is redundant.
#
# A categorical with all its levels spans its contrasts and the constant, so `g:h` spans the pieces
# 1, g, h and g:h. Each term adds only the pieces that no earlier term has. This is the algorithm of
# patsy and formulaic, and it gives their columns.


class CodedFactor(NamedTuple):
    key: str
    loses_level: bool


Piece = tuple[CodedFactor, ...]


def without_redundancy(
    terms: list[Term], categoricals: Collection[str]
) -> Iterator[tuple[Piece, float]]:
    """Yield the factors and the multiplier of each run of columns."""
    spanned: set[frozenset[CodedFactor]] = set()
    for term in terms:
        choices = (
            [CodedFactor(key, True), None] if key in categoricals else [CodedFactor(key, False)]
            for key in term.factors
        )
        pieces = (tuple(filter(None, choice)) for choice in itertools.product(*choices))
        new = [piece for piece in pieces if frozenset(piece) not in spanned]
        spanned.update(map(frozenset, new))
        yield from ((piece, term.multiplier) for piece in _merged(new))


def _merged(pieces: list[Piece]) -> list[Piece]:
    """Write `a` and `a:g less a level` as `a:g with all its levels`, as often as possible."""
    merged: list[Piece] = []
    for piece in sorted(pieces, key=len):
        for smaller in merged:
            extra = set(piece) ^ set(smaller)
            last = extra.pop() if len(extra) == 1 else None
            if last is not None and last.loses_level:
                whole = tuple(CodedFactor(f.key, False) if f == last else f for f in piece)
                merged = _merged([*(other for other in merged if other != smaller), whole])
                break
        else:
            merged.append(piece)
    return merged
