"""From factors to the design matrix, first for the training rows and then for each refit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers import PandasMaterializer
from formulaic.materializers.types import EvaluatedFactor, FactorValues
from formulaic.parser.types import Term
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from pdconformal.core.layout import Layout, Part
from pdconformal.errors import ConformalError
from pdconformal.formula.capture import Portable
from pdconformal.formula.columns import Clean
from pdconformal.formula.expression import States
from pdconformal.formula.factor import Data, Factor, new_states, undefined
from pdconformal.formula.limits import check_size

Raw = Mapping[str, np.ndarray]
Encoded = Mapping[str, list[np.ndarray]]  # each factor's columns, or its codes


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


def _part(name: str, factor: Factor, reduced: bool) -> tuple[Part, list[str]]:
    """A factor as it enters one term, and the names of its columns."""
    if factor.levels is None:
        names = [f"{name}[{j + 1}]" for j in range(factor.width)]
        return Part(name, factor.width), [name] if factor.width == 1 else names
    levels = list(factor.levels)
    if not reduced:
        names = [f"{name}[{level}]" for level in levels]
        return Part(name, len(levels), factor.levels, np.eye(len(levels))), names
    try:
        contrasts = _option(factor, "contrasts", None)
        contrasts = TreatmentContrasts if contrasts is None else contrasts
        contrasts = contrasts() if isinstance(contrasts, type) else contrasts
        contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
        coding = np.asarray(contrasts._get_coding_matrix(levels), dtype=np.float64)
        fields = contrasts.get_coding_column_names(levels)
        if coding.shape != (len(levels), len(fields)) or not np.isfinite(coding).all():
            raise ValueError(f"they need one row of numbers for each of the {len(levels)} levels")
        first = slice(_option(factor, "how_many", None))
        coding, fields = coding[:, first], fields[first]
    except Exception as error:
        raise ConformalError(
            f"Cannot use the contrasts in {name}: {str(error).rstrip('.')}. Write, for example, "
            "C(g, contr.sum) or relevel(g, ref=...)."
        ) from error
    names = [contrasts.get_factor_format(levels).format(name=name, field=f) for f in fields]
    return Part(name, len(fields), factor.levels, coding), names


def _distinct(names: list[str]) -> list[str]:
    """A column may be called `Intercept`, or `log(x)`. Later ones get backticks."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name = f"`{name}`"
        seen[name] = None
    return list(seen)


class Learner(Portable):
    """Everything about a design except what it learns from rows. Call it to learn that."""

    def __init__(self, terms: list[Term], factors: dict[str, Factor]) -> None:
        self.factors = factors
        self.offsets = [key for key, factor in factors.items() if factor.expression.is_offset]
        terms = [term for term in terms if not self._is_offset(term)]
        self.terms = {frozenset(f.expr for f in t.factors if f.expr in factors) for t in terms}
        self._check_width()
        titles = dict(zip(factors, _distinct([f.name for f in factors.values()]), strict=True))
        made: dict[tuple[str, bool], tuple[Part, list[str]]] = {}
        self.keys: list[list[str]] = []  # the factors of each term of the layout
        self.scales: list[float] = []
        names: list[str] = []
        layout = []
        for term in _Materializer(pd.DataFrame()).scoped_terms(terms, factors):
            wanted = [(scoped.factor.expr, scoped.reduced) for scoped in term.factors]
            for key, reduced in set(wanted) - set(made):
                made[key, reduced] = _part(titles[key], factors[key], reduced)
            parts = tuple(made[pair][0] for pair in wanted)
            if width := math.prod(part.width for part in parts):  # 0 for a lone level
                check_size("The formula", len(names) + width)
                combinations = itertools.product(*(made[pair][1] for pair in reversed(wanted)))
                names += [":".join(reversed(c)) if c else "Intercept" for c in combinations]
                layout.append(parts)
                self.keys.append([key for key, _ in wanted])
                self.scales.append(term.scale)
        if not names:
            raise ConformalError("The formula leaves nothing to fit. For a constant, use y ~ 1.")
        self.layout = Layout(tuple(_distinct(names)), tuple(layout))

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

    def assemble(self, encoded: Encoded, n: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The design matrix and the offset, each column written once, in place."""
        check_size("The design matrix", len(self.layout.names), n)
        X = np.empty((n, len(self.layout.names)), order="F")
        runs = zip(self.layout.runs(), self.keys, self.scales, strict=True)
        for (parts, run), keys, scale in runs:
            blocks = [_columns(part, encoded[key]) for part, key in zip(parts, keys, strict=True)]
            _multiply(blocks or [[1.0]], X.T[run])
            if scale != 1:
                X[:, run] *= scale
        offsets = [encoded[key][0] for key in self.offsets]
        return X, np.sum(offsets, axis=0) if offsets else None

    def raw(self, data: Data, encoded: Encoded) -> dict[str, np.ndarray]:
        """What refits need: the inputs of factors that learn, and the values of the others."""
        if not any(factor.learns for factor in self.factors.values()):
            return {}
        raw = {}
        for key, factor in self.factors.items():
            arrays = [data[k] for k in factor.expression.labels] if factor.learns else encoded[key]
            for j, values in enumerate(arrays):
                is_text = isinstance(values, pd.Categorical)
                raw[f"{key}.{j}"] = np.array(values, dtype=object if is_text else None)
        return raw

    def inputs(self, key: str, raw: Raw) -> dict[Hashable, Clean]:
        labels = self.factors[key].expression.labels
        return {label: raw[f"{key}.{j}"] for j, label in enumerate(labels)}

    def __call__(self, raw: Raw) -> Basis:
        states = {key: new_states() for key, factor in self.factors.items() if factor.learns}
        for key, state in states.items():
            self.factors[key].evaluate(self.inputs(key, raw), state)
        return Basis(self, states)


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


def _columns(part: Part, values: list[np.ndarray]) -> Any:
    if part.coding is None:
        return values
    # A refit can meet a level that it has no column for (code -1). It gets the levels' average.
    return (np.append(column, column.mean())[values[0]] for column in part.coding.T)


@dataclass(eq=False)
class Basis(Portable):
    """A design with the knots, means and scales learned from one set of rows."""

    learner: Learner
    states: dict[str, States]

    def matrix(self, raw: Raw) -> tuple[np.ndarray, np.ndarray | None]:
        """The design matrix and the offset of any rows."""
        encoded = {}
        for key, factor in self.learner.factors.items():
            if not factor.learns:
                encoded[key] = [raw[f"{key}.{j}"] for j in range(factor.width or 1)]
            elif not len(raw[f"{key}.0"]):
                encoded[key] = factor.no_rows()
            else:
                values = factor.evaluate(self.learner.inputs(key, raw), self.states[key])
                if undefined(values) is not None:
                    raise ConformalError(
                        f"{factor.name} is infinite or undefined for some rows once it is learned "
                        "again from part of the data. Give it fixed numbers, or change the term."
                    )
                encoded[key] = factor.encode(values)
        return self.learner.assemble(encoded, len(next(iter(raw.values()))))
