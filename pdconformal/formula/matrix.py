"""From factors to the design matrix.

formulaic decides which categoricals lose a level, and supplies their contrasts. The columns are
multiplied out here, straight into X, which is quicker and takes less memory.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers import PandasMaterializer
from formulaic.materializers.types import EvaluatedFactor, FactorValues
from formulaic.parser.types import Term
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from pdconformal.core.layout import Layout, Part
from pdconformal.core.rows import MISSING, UNSEEN, Array
from pdconformal.errors import ConformalError
from pdconformal.formula.factor import Factor
from pdconformal.formula.limits import check_size

Encoded = Mapping[str, list[Array]]  # each factor's columns, or its codes
Entry = tuple[str, bool]  # a factor in a term: its key, and whether it loses a level there


def _option(factor: Factor, name: str, default: Any) -> Any:
    """A setting of the factor's `C()`, if it has one."""
    return next((kept[name] for kept in factor.expression.kept.values() if name in kept), default)


class _Materializer(PandasMaterializer):
    """Has formulaic decide, term by term, which categoricals lose a level to avoid redundancy."""

    def scoped_terms(self, terms: list[Term], factors: Mapping[str, Factor]) -> list[Any]:
        for symbol in {symbol for term in terms for symbol in term.factors}:
            factor = factors.get(symbol.expr)
            if factor is None:
                values = FactorValues(float(symbol.expr), kind="constant")
            elif factor.levels is None:
                values = FactorValues((), kind="numerical")
            else:
                spans = _option(factor, "spans_intercept", True)
                values = FactorValues((), kind="categorical", spans_intercept=spans)
            self.factor_cache[symbol.expr] = EvaluatedFactor(symbol, values)
        return [scoped for _, found in self._get_scoped_terms(terms) for scoped in found]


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
    """Knows the columns of X, and writes them.

    The gaps of the `imputed` columns are filled, and the `flagged` ones get a was-missing column.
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
        self.terms = {frozenset(f.expr for f in t.factors if f.expr in factors) for t in terms}
        self._check_width()
        self.titles = dict(zip(factors, _distinct([f.name for f in factors.values()]), strict=True))
        scoped = _Materializer(pd.DataFrame()).scoped_terms(terms, factors)
        self.entries = [[(f.factor.expr, f.reduced) for f in term.factors] for term in scoped]
        self.scales = [term.scale for term in scoped]
        self.kept: Mapping[str, Array] = {}  # the levels with columns, where some have none
        self.present: Mapping[str, Array] = {}  # the same, where the others keep empty columns
        self.parts: dict[Entry, tuple[Part, list[str]]] = {}
        self._lay_out()
        if not self.layout.names:
            raise ConformalError("The formula leaves nothing to fit. For a constant, use y ~ 1.")

    def with_levels(self, kept: Mapping[str, Array], flagged: Sequence[Hashable]) -> MatrixBuilder:
        """With columns for only some levels and gaps. Another level is coded as their average."""
        if not kept and list(flagged) == list(self.flagged):
            return self
        other = copy.copy(self)
        other.kept, other.flagged = kept, flagged
        other.parts = {entry: part for entry, part in self.parts.items() if entry[0] not in kept}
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
        terms = []
        for entries in self.entries:
            for key, reduced in set(entries) - set(self.parts):
                part = _part(self.titles[key], self.factors[key], reduced, self.kept.get(key))
                self.parts[key, reduced] = part
            terms.append(parts := tuple(self.parts[entry][0] for entry in entries))
            check_size("The formula", len(names) + math.prod(part.width for part in parts))
            products = itertools.product(*(self.parts[entry][1] for entry in reversed(entries)))
            names += [":".join(reversed(p)) if p else "Intercept" for p in products]
        for label in self.flagged:
            names.append(f"is.na({label})")
            terms.append((Part(names[-1], 1, marks_gaps=True),))
        self.layout = Layout(tuple(_distinct(names)), tuple(terms))

    def main_effects_of(self, label: Hashable) -> Iterator[tuple[str, slice, float]]:
        """The numeric terms of this column alone: each one's factor, columns and multiplier."""
        for (_, run), entries, scale in zip(
            self.layout.runs(), self.entries, self.scales, strict=False
        ):
            factor = self.factors[entries[0][0]] if len(entries) == 1 else None
            if factor and factor.levels is None and factor.required == [label]:
                yield entries[0][0], run, scale

    def additive_gap_columns(self) -> dict[Hashable, int]:
        """The was-missing column of each predictor whose fill changes only such terms."""
        crossed = {key for entries in self.entries if len(entries) > 1 for key, _ in entries}
        bound = {
            label
            for key, factor in self.factors.items()
            if key in crossed or key in self.offsets or len(factor.expression.labels) > 1
            for label in (factor.required if factor.levels is None else ())
        }
        start = len(self.layout.names) - len(self.flagged)
        return {label: start + j for j, label in enumerate(self.flagged) if label not in bound}

    def _is_offset(self, term: Term) -> bool:
        offsets = [factor.expr for factor in term.factors if factor.expr in self.offsets]
        if offsets and (len(term.factors) > 1 or self.factors[offsets[0]].width != 1):
            raise ConformalError(
                f"{self.factors[offsets[0]].name} must be one column, added as a term of its own."
            )
        return bool(offsets)

    def _check_width(self) -> None:
        """Count columns from below, since even planning too many takes time and memory."""
        sizes = {k: f.width or max(len(f.levels or ()), 2) for k, f in self.factors.items()}
        for term in self.terms:
            name = ":".join(
                f.name for key, f in self.factors.items() if key in term and sizes[key] > 1
            )
            check_size(f"The term {name}", math.prod(sizes[key] for key in term))
        least = {k: f.width or len(f.levels or ()) - 1 for k, f in self.factors.items()}
        check_size("The formula", sum(math.prod(least[k] for k in term) for term in self.terms))

    def assemble(self, encoded: Encoded, gaps: Mapping[Hashable, Array], n: int) -> dict[str, Any]:
        """The fields of `Rows` that the formula gives. `gaps` marks those of imputed columns."""
        check_size("The design matrix", len(self.layout.names), n)
        X = np.empty((n, len(self.layout.names)), order="F")
        codes = {k: self._codes(k, encoded[k][0]) for k, f in self.factors.items() if f.levels}
        unseen = [gap for label, gap in gaps.items() if label not in self.flagged]
        for number, (keys, run) in enumerate(self.term_columns()):
            self.write_term(number, encoded, X[:, run])
            new_levels = [codes[key] == UNSEEN for key in keys if key in codes]
            if any(mask.any() for mask in new_levels):
                # Its own column would be zero if a number that it multiplies were.
                nonzero = (np.any(encoded[key], axis=0) for key in keys if key not in codes)
                unseen.append(reduce(np.logical_and, nonzero, np.any(new_levels, axis=0)))
        for j, label in enumerate(self.flagged, start=X.shape[1] - len(self.flagged)):
            X[:, j] = gaps[label]
        offsets = [encoded[key][0] for key in self.offsets]
        return {
            "layout": self.layout,
            "X": X,
            "offset": np.sum(offsets, axis=0) if offsets else None,
            "codes": {self.titles[key]: values for key, values in codes.items()},
            "unseen": reduce(np.logical_or, unseen, np.zeros(n, bool)),
        }

    def term_columns(self) -> Iterator[tuple[list[str], slice]]:
        """Each term's factors, and its columns of X."""
        for entries, (_, run) in zip(self.entries, self.layout.runs(), strict=False):
            yield [key for key, _ in entries], run

    def write_term(self, number: int, encoded: Encoded, out: Array) -> None:
        if not out.shape[1]:
            return
        blocks: list[Any] = [
            encoded[key]
            if part.coding is None
            else _dummies(part, self._codes(key, encoded[key][0]), self.present.get(key))
            for part, (key, _) in zip(self.layout.terms[number], self.entries[number], strict=True)
        ]
        _multiply(blocks or [[1.0]], out.T)
        if self.scales[number] != 1:
            out *= self.scales[number]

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


def _multiply(blocks: list[Any], out: np.ndarray) -> None:
    """Write every product of one column from each block, the first block varying fastest."""
    done = 0
    for done, column in enumerate(blocks[0], start=1):
        out[done - 1] = column
    for block in blocks[1:]:
        columns = list(block)
        for j in reversed(range(len(columns))):  # backwards, as the first run is the source
            np.multiply(out[:done], columns[j], out=out[j * done : (j + 1) * done])
        done *= len(columns)


def _dummies(part: Part, codes: Array, present: Array | None) -> Iterator[Array]:
    """A categorical's columns. The code MISSING gives NaN, and UNSEEN the average level."""
    assert part.coding is not None
    seen = part.coding if present is None else part.coding[present]
    average = seen.sum(axis=0) / max(len(seen), 1)
    for column, mean in zip(part.coding.T, average, strict=True):
        yield np.append(column, [np.nan, mean])[codes]
