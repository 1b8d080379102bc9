"""What each refit learns again about the formula: knots, scales, levels and imputed medians.

This is the formula's side of `Terms` in `core/terms.py`, which documents each method.
"""

from __future__ import annotations

import copy
import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pdconformal.core.limits import check_size
from pdconformal.core.rows import UNSEEN, Array, Rows, combinations, first_of_each, placed
from pdconformal.core.terms import Encoder, MovingColumns, Terms
from pdconformal.formula.columns import is_missing
from pdconformal.formula.encoder import FormulaEncoder, fixed_column, raw_column, raw_table
from pdconformal.formula.expression import States, new_states
from pdconformal.formula.quantiles import Quantiles, RecordingState
from pdconformal.formula.table import ColumnTable, median_of


class FormulaTerms(Terms):
    first: FormulaEncoder

    def __init__(self, first: FormulaEncoder, n: int) -> None:
        self.first, self.n, self.builder = first, n, first.builder
        self.factors = factors = first.builder.factors
        self.complete_columns = tuple(k for k in first.fills if k not in self.builder.flagged)
        self.n_medians_that_matter = len(first.fills) - len(self.complete_columns)
        #: The categoricals whose levels come from the rows. Bins that move in a refit all stay.
        self.categoricals = {k: f for k, f in factors.items() if f.levels and not f.learns}
        self.level_factors = tuple(self.builder.titles[key] for key in self.categoricals)
        self.relearns_levels = bool(self.categoricals or self.builder.flagged)
        self._relearn([key for key, factor in factors.items() if factor.learns])

    def _relearn(self, keys: list[str]) -> None:
        self.learning = keys
        self.learns = bool(keys or self.first.fills)
        self.knows_shared_designs = all(self.factors[key].learns_only_quantiles for key in keys)
        self.has_rescaling = any(map(self._is_rescaling, keys))

    def _is_rescaling(self, key: str) -> bool:
        terms = self.builder.factor_sets
        absorbed = all(term - {key} in terms for term in terms if key in term)
        return absorbed and self.factors[key].expression.is_rescaling(self.first.states[key])

    def with_fixed_rescaling(self) -> Self:
        other = copy.copy(self)
        other._relearn([key for key in self.learning if not self._is_rescaling(key)])
        return other

    def with_fixed_standardising(self) -> Self:
        builder, fixed = self.builder, {}
        if any(term.multiplier != 1 for term in builder.terms):
            return self
        for key in self.learning:
            expression = self.factors[key].expression
            ddof = expression.standardising_ddof(self.first.states[key])
            stands_alone = [term for term in builder.factor_sets if key in term] == [{key}]
            if (
                ddof is not None
                and stands_alone
                and set(expression.labels).isdisjoint(builder.flagged)
            ):
                fixed[key] = ddof
        other = copy.copy(self)
        other.standardised = {builder.titles[key]: ddof for key, ddof in fixed.items()}
        other._relearn([key for key in self.learning if key not in fixed])
        return other

    def with_fixed_levels(self) -> Self:
        if not self.relearns_levels:
            return self
        parts = (part for term in self.builder.layout.terms for part in term)
        if any(part.width < len(part.levels) - 1 for part in parts):  # some contrasts are left out
            return self
        other = copy.copy(self)
        other.relearns_levels = False
        # The was-missing column of an additive predictor absorbs any change of its median.
        additive = self.builder.additive_imputed_columns() & self.first.fills.keys()
        other.n_medians_that_matter -= len(additive)
        return other

    def with_missing_values_in(self, labels: Collection[Hashable]) -> Self:
        other = copy.copy(self)
        other.complete_columns = tuple(k for k in self.complete_columns if k not in labels)
        return other

    def learn(self, rows: Rows, which: Array | None = None, min_count: int = 1) -> FormulaEncoder:
        first = self.first
        if not (self.learns or self.relearns_levels):
            return first
        if which is None and min_count == 1 and np.array_equal(rows.id, np.arange(self.n)):
            return first
        chosen = slice(None) if which is None else which
        states = dict(first.states)
        for key in self.learning:
            states[key] = self._state(key, raw_table(self.factors[key], rows, chosen))
        fills = {k: median_of(raw_column(rows, k)[chosen], v) for k, v in first.fills.items()}
        builder = self.builder
        if self.relearns_levels:
            flagged = [
                k
                for k in builder.flagged
                if is_missing(raw_column(rows, k)[chosen]).sum() >= min_count
            ]
            builder = builder.with_levels(self._levels(rows, chosen, min_count), flagged)
        return first.changed(builder=builder, states=states, fills=fills)

    def _state(self, key: str, table: ColumnTable) -> States:
        """What a factor learns from some rows."""
        factor, states = self.factors[key], new_states()
        known = factor.complete_rows(table)
        if not len(known):
            return self.first.states[key]
        factor.evaluate(known, states)
        return states

    def _counts(self, key: str, rows: Rows, which: Any = slice(None)) -> Array:
        codes = fixed_column(rows, key)[which]
        return np.bincount(codes[codes >= 0], minlength=len(self.factors[key].levels or ()))

    def _levels(self, rows: Rows, which: Any, min_count: int) -> dict[str, Array]:
        """For each categorical that loses a level, the levels that it keeps."""
        enough = {key: self._counts(key, rows, which) >= min_count for key in self.categoricals}
        return {key: np.flatnonzero(mask) for key, mask in enough.items() if not mask.all()}

    def averaging_absent_levels(self, rows: Rows, which: Array) -> Encoder:
        return self.first.changed(builder=self.builder.averaging(self._levels(rows, which, 1)))

    def lacks_a_level(self, rows: Rows, which: Array) -> bool:
        return self.relearns_levels and bool(self._levels(rows, which, 1))

    def _lone_levels(self, rows: Rows, of: Rows) -> list[Array]:
        """For each categorical and each was-missing column, a number for each row of `of`.

        It is 0, unless the row has a level or a blank that only one of `rows` has.
        """
        if not self.relearns_levels:
            return []
        found = []
        for key in self.categoricals:
            lone = np.flatnonzero(self._counts(key, rows) == 1)
            if len(lone):
                codes = fixed_column(of, key)
                found.append(np.where(np.isin(codes, lone), codes + 1, 0))
        for label in self.builder.flagged:
            if is_missing(raw_column(rows, label)).sum() == 1:
                found.append(is_missing(raw_column(of, label)))
        return found

    def changes_levels(self, rows: Rows, of: Rows) -> Array:
        return np.any([np.zeros(len(of), bool), *self._lone_levels(rows, of)], axis=0)

    # A factor's form is what a refit has learned of it: one set of knots and medians.

    def _moving_medians(self, key: str) -> list[Hashable]:
        """The columns of a factor whose medians fill some missing value."""
        factor = self.factors[key]
        imputed = factor.required if factor.is_rebuilt else []
        return [k for k in imputed if k in self.first.fills and k not in self.complete_columns]

    def _quantiles(self, key: str, rows: Rows) -> list[Quantiles]:
        """All that a factor learns from some rows: its medians, and then its knots or breaks."""
        factor, states = self.factors[key], defaultdict[int, Any](RecordingState)
        table = raw_table(factor, rows)
        # An infinite value counts towards a median.
        medians = [
            Quantiles(np.nan_to_num(table[k], nan=np.nan), [0.5]) for k in self._moving_medians(key)
        ]
        if key in self.learning:
            factor.evaluate(factor.complete_rows(table), states)
        knots = (asked for state in states.values() for asked in state.asked.values())
        return medians + [replace(q, x=placed(q.x, table.has(factor.required))) for q in knots]

    def _forms(self, rows: Rows, new: Rows | None) -> dict[str, Array]:
        """For each factor that can move, number the refits, alike where it learns the same.

        There is a refit with each new row added or, if `new` is None, with each row left out.
        """
        forms = {}
        for key in self.factors:
            if key not in self.learning and not self._moving_medians(key):
                continue
            quantiles = self._quantiles(key, rows)
            if new is None:
                learned = [old.without() for old in quantiles]
            else:  # if none of `rows` can place the knots, they depend on the new value alone
                added = self._quantiles(key, new)
                learned = [old.adding(q.x) for old, q in zip(quantiles, added, strict=False)]
                learned += [q.x[None] for q in added[len(quantiles) :]]
            count = len(rows if new is None else new)
            forms[key] = combinations([*itertools.chain(*learned)], count)
        return forms

    def shared_designs(self, rows: Rows, new: Rows | None = None) -> Array | None:
        if not self.knows_shared_designs:
            return None
        each = rows if new is None else new
        keys = [*self._forms(rows, new).values(), *self._lone_levels(rows, each)]
        return combinations(keys, len(each)) if keys else np.full(len(each), -1)

    def new_forms(self, rows: Rows, new: Rows) -> Array:
        added = np.zeros(len(new), int)
        for key, form in self._forms(rows, new).items():
            added[first_of_each(form)] += sum(t.width for t in self.builder.terms if key in t.keys)
        return added

    def moving_columns(self, rows: Rows, new: Rows | None = None) -> MovingColumns | None:
        forms, encoder = self._forms(rows, new), self.learn(rows, min_count=1 if new is None else 2)
        if not forms or any(self.factors[k].levels or k in self.builder.offsets for k in forms):
            return None

        def encoder_of(key: str, i: int) -> FormulaEncoder:
            """With what refit i learns of one factor."""
            factor = self.factors[key]
            if new is None:
                table = raw_table(factor, rows, np.arange(len(rows)) != i)
            else:
                labels = factor.expression.labels
                both = {k: np.append(raw_column(rows, k), raw_column(new, k)[i]) for k in labels}
                table = ColumnTable(both, len(rows) + 1)
            states = {key: self._state(key, table)} if key in self.learning else {}
            fills = {k: median_of(table[k], self.first.fills[k]) for k in self._moving_medians(key)}
            return encoder.changed(states=encoder.states | states, fills={**encoder.fills, **fills})

        by_form = {k: [encoder_of(k, i) for i in first_of_each(form)] for k, form in forms.items()}
        return _columns_in_every_form(encoder, forms, by_form)

    def predictor_values(self, rows: Rows) -> list[Array]:
        if not rows.inputs:
            return super().predictor_values(rows)
        values = dict(rows.inputs)
        for key in self.categoricals:  # a lone level has a code only if it was in training
            codes, common = values[f"{key}.0"], self._counts(key, rows) > 1
            ranks = np.where(common, np.cumsum(common), UNSEEN)
            values[f"{key}.0"] = np.where(codes < 0, codes, ranks[np.maximum(codes, 0)])
        return list(values.values())


def _columns_in_every_form(
    encoder: FormulaEncoder, forms: Mapping[str, Array], by_form: Mapping[str, list[FormulaEncoder]]
) -> MovingColumns | None:
    """The columns of X that differ among some refits, each built once in every form that it takes.

    For each moving factor, `forms` numbers its form in each refit, and `by_form` encodes each form.
    """
    keys = list(forms.values())
    design = combinations(keys, len(keys[0]))
    refits = first_of_each(design)
    columns, picks, term_forms, width = [], [], [], 0
    for term in encoder.builder.terms:
        moving = [forms[key][refits] for key in term.keys if key in forms]
        if not (moving and term.width):
            continue
        form = combinations(moving, len(refits))
        columns.append(np.arange(term.columns.start, term.columns.stop))
        picks.append(width + term.width * form[:, None] + np.arange(term.width))
        for i in refits[first_of_each(form)]:
            encoders = {k: by_form[k][forms[k][i]] if k in forms else encoder for k in term.keys}
            term_forms.append((term, encoders, width))
            width += term.width
    if not term_forms:
        return None

    def all_forms(rows: Rows) -> Array:
        check_size("The design matrix, with all the knots that its refits learn,", width, len(rows))
        table = np.empty((len(rows), width), order="F")
        for term, encoders, start in term_forms:
            encoded = {key: one.columns(key, rows) for key, one in encoders.items()}
            table[:, start : start + term.width] = encoder.builder.term_values(term, encoded)
        return table

    return MovingColumns(encoder, np.concatenate(columns), all_forms, design, np.hstack(picks))
